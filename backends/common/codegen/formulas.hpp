// Generates kernel source for dtypes and pointwise ops.
#pragma once

#include <kbay/sdk/graph.hpp>
#include <string>
#include <vector>

namespace kbay::codegen {

/// The dtype's name, as it appears in from_f16, to_f16 and so on in kernels/common.inc.
using sdk::name_of;
/// The compute dtype for values stored as `dtype`: f32, f64, i32 or i64.
kbay_dtype compute_dtype_of(kbay_dtype dtype);

/// The expression for `op` on the variables `inputs` of `dtype`, or "" if it is unsupported.
std::string formula(std::string_view op, kbay_dtype dtype, const std::vector<std::string>& inputs);
std::string conversion(const std::string& input, kbay_dtype from, kbay_dtype to);
/// The bit pattern of `value` as an f32 or an f64.
std::uint64_t bits_of(double value, kbay_dtype lane);
std::uint64_t literal_bits(const kbay_tensor& literal);
/// 2 or 3 if the node is a power with that literal exponent, which is cheaper as products. Else 0.
int small_exponent(const sdk::Graph& graph, int node);
/// The source of the device functions `fetch` and `put`, which load and store one element.
std::string element_access(kbay_dtype dtype, std::string_view held_as);
/// An expression for the lowest or highest value of `dtype`. For floats it is an infinity.
std::string extreme(kbay_dtype dtype, bool highest);
/// The statement that puts `value` in lane i of `words`, which hold `width` elements of `dtype`.
std::string lane_assignment(kbay_dtype dtype, std::string_view words, std::string_view width,
                            std::string_view value);
/// Defines Real, kWidth, and the functions `fetch` and `put` for an aligned vector of `width`
/// elements.
std::string vector_access(kbay_dtype dtype, std::int64_t width);

}  // namespace kbay::codegen

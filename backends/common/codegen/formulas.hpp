// Types and pointwise ops as kernel text.
#pragma once

#include <kbay/sdk/graph.hpp>
#include <string>
#include <vector>

namespace kbay::codegen {

/// As in from_f16 and to_f16, of kernels/common.inc.
using sdk::name_of;
/// The type in which values of `dtype` are computed.
kbay_dtype lane_of(kbay_dtype dtype);

/// `op` on variables that hold values of `dtype`, or "" if there is no such formula.
std::string formula(std::string_view op, kbay_dtype dtype, const std::vector<std::string>& inputs);
std::string conversion(const std::string& input, kbay_dtype from, kbay_dtype to);
/// Of an f32 or an f64.
std::uint64_t bits_of(double value, kbay_dtype lane);
/// The functions `fetch` and `put`, for one element.
std::string element_access(kbay_dtype dtype, std::string_view held_as);
/// The lowest or highest value of a type, infinities included.
std::string extreme(kbay_dtype dtype, bool highest);

}  // namespace kbay::codegen

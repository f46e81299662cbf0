#pragma once

#include <kbay/graph.hpp>
#include <kbay/io.hpp>
#include <optional>

namespace kbay {

/// Computes `value` at once on the host, with no plan, as a front end does with arithmetic on
/// shapes. `inputs` are host tensors for the graph's inputs. Returns nullopt if that needs an input
/// that is not given, a tensor of over 64 elements, or more than pointwise ops, views, concat,
/// index_select and reductions.
KBAY_API std::optional<Tensor> evaluate(const Value& value, const NamedTensors& inputs = {});

}  // namespace kbay

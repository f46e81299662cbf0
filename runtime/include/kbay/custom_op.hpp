// Calling ops by name, and ops of your own. docs/plugins.md says how to define one.
#pragma once

#include <kbay/graph.hpp>

struct kbay_op;

namespace kbay {

using AttributeValue = std::variant<bool, std::int64_t, double, Shape, DType>;

/// Adds an op to the graph of its inputs: any function of graph text, or "NAMESPACE.OP" if that has
/// been registered or comes from a plugin that a Runtime has found. An optional operand, such as a
/// bias, follows the other inputs, and the attribute of its name is true.
KBAY_API std::vector<Value> call_op(std::string_view name, const std::vector<Value>& inputs,
                                    const std::map<std::string, AttributeValue>& attributes = {});
/// The same for inputs that may all be plain numbers, or none at all.
KBAY_API std::vector<Value> call_op(const Graph& graph, std::string_view name,
                                    const std::vector<Value>& inputs,
                                    const std::map<std::string, AttributeValue>& attributes = {});

/// Defines an op of the application's own, for the whole process. `definition` is static.
KBAY_API void register_op(const kbay_op& definition);

}  // namespace kbay

// Calling ops by name, and registering custom ops. docs/plugins.md shows how to define one.
#pragma once

#include <kbay/graph.hpp>

struct kbay_op;

namespace kbay {

using AttributeValue = std::variant<bool, std::int64_t, double, Shape, DType>;

/// Adds an op to the graph that its inputs belong to. `name` is any function of graph text, or
/// "NAMESPACE.OP" for an op that was registered or comes from a plugin that a Runtime has found. To
/// pass an optional operand such as a bias, append it to `inputs` and set the attribute of the same
/// name to true.
KBAY_API std::vector<Value> call_op(std::string_view name, const std::vector<Value>& inputs,
                                    const std::map<std::string, AttributeValue>& attributes = {});
/// As above, with an explicit graph, for calls with no inputs or only scalar numbers.
KBAY_API std::vector<Value> call_op(const Graph& graph, std::string_view name,
                                    const std::vector<Value>& inputs,
                                    const std::map<std::string, AttributeValue>& attributes = {});

/// A tensor or a plain number; a list of integers; or the name of a dtype, or other text.
using Argument = std::variant<Value, Shape, std::string>;

/// Like call_op, for a binding to another language: it takes the arguments as graph text does, so
/// attributes may follow the operands in order, and optional operands go by keyword.
KBAY_API std::vector<Value> call_function(const Graph& graph, std::string_view name,
                                          const std::vector<Argument>& positional,
                                          const std::map<std::string, Argument>& keywords);

/// Registers a custom op for the whole process. `definition` must have static lifetime.
KBAY_API void register_op(const kbay_op& definition);

}  // namespace kbay

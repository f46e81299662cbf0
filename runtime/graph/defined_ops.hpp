// The process-wide registry of custom ops, which plugins and applications define.
#pragma once

#include "graph/op.hpp"

namespace kbay::detail {

/// Registers all the ops, or none on failure. Returns their names, which are in the namespace
/// `space`.
std::vector<std::string> define_ops(std::span<const kbay_op* const> ops, std::string_view space);
/// Registers a lazy loader. `load` is called when the lookup of an op in the namespace `space`
/// first fails, and returns an error message or "".
void add_op_source(const std::string& space, const std::string& path,
                   std::function<std::string()> load);

const OpDef* find_defined_op(std::string_view name);
/// The error message for an op that find_defined_op did not find.
std::string why_undefined(std::string_view name);

/// Builds an OpDef from a kbay_op. Throws with the reason if the definition is invalid.
OpDef adapt_op(const kbay_op& definition);

}  // namespace kbay::detail

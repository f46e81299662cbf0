// The parser of graph text. Exported only for the `kbay` command.
#pragma once

#include "graph/op.hpp"

namespace kbay::detail {

/// Looks up the spec of an input that graph text names, if there is one. `declared` is the dtype
/// that the text declares for it.
using FindInput = std::function<std::optional<TensorSpec>(const std::string& name,
                                                          std::optional<DType> declared)>;
/// Returns the gradients of a loss, which is the first operand, for the other operands.
using ApplyGrad = std::function<std::vector<Value>(std::vector<Value> operands)>;

struct ParseOptions {
  FindInput find{};  ///< called only for the inputs that the text uses
  std::map<std::string, std::int64_t> sizes{};
  std::string_view source{};  ///< the file's name, for errors
  ApplyGrad apply_grad{};     ///< if set, replaces the built-in `grad`
  /// If set, receives the named sizes in the order of their first use.
  std::vector<std::string>* used_sizes = nullptr;
};

KBAY_API Graph parse_text(std::string_view text, const ParseOptions& options);
/// Looks inputs up in `known`, which has to outlive the result.
FindInput among(const std::map<std::string, TensorSpec>& known);

}  // namespace kbay::detail

// merge_duplicates: common subexpression elimination. Nodes on either side of a barrier are not
// merged, so a backward pass still recomputes what it was written to recompute.
#include "graph/passes/rewriter.hpp"

namespace kbay::detail {

int merge_duplicates(Rewriter& rewriter) {
  std::unordered_map<std::string, Expr> seen;
  std::string key;
  return rewriter.sweep([&](Expr root) -> Value {
    const Node& node = *root.producer();
    if (root.is("barrier")) seen = std::unordered_map<std::string, Expr>();  // clear() is not O(1)
    if (root.is("barrier") || node.op->kind == OpKind::overwrite || node.op->is_collective)
      return {};
    key.clear();
    append_call_key(key, node);
    const auto [entry, added] = seen.try_emplace(key, root);
    return added ? Value() : entry->second.value();
  });
}

}  // namespace kbay::detail

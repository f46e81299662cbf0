// merge_duplicates: common subexpression elimination. Nodes on either side of a barrier are not
// merged, so a backward pass still recomputes what it was written to recompute.
#include <memory_resource>

#include "graph/passes/rewriter.hpp"

namespace kbay::detail {

int merge_duplicates(Rewriter& rewriter) {
  using Table = std::pmr::unordered_map<std::pmr::string, Expr>;
  std::pmr::monotonic_buffer_resource arena;
  Table seen(&arena);
  std::string key;
  return rewriter.sweep([&](Expr root) -> Value {
    const Node& node = *root.producer();
    if (root.is("barrier")) seen = Table(&arena);  // clear() is not O(1)
    if (root.is("barrier") || node.op->kind == OpKind::overwrite || node.op->is_collective)
      return {};
    if (root.is("slice") && root.shape() == root[0].shape()) return root[0].value();
    key.clear();
    append_call_key(key, node);
    const auto [entry, added] = seen.try_emplace(std::pmr::string(key, &arena), root);
    return added ? Value() : entry->second.value();
  });
}

}  // namespace kbay::detail

// The passes that rewrite a graph before it is planned. docs/passes.md describes each.
#pragma once

#include <kbay/options.hpp>

#include "graph/graph_data.hpp"

namespace kbay::detail {

/// A value that depends only on constant inputs. It is computed once, and the rewritten graph takes
/// it as one more input.
struct FoldedConstant {
  Graph recipe;              ///< with one output
  std::vector<int> sources;  ///< for each input of the recipe, an input of the graph
};

struct RewrittenGraph {
  std::shared_ptr<GraphData> graph;
  std::vector<FoldedConstant> folded{};   ///< in the order of the inputs that they have become
  std::map<std::string, int> rewrites{};  ///< by pass, for those that changed anything
};

/// Whether the backend has an engine for the op that produces a value, and need not decompose it.
using IsOffered = std::function<bool(const Value&)>;

/// Receives the graph after each pass that has changed it.
using AfterPass = std::function<void(std::string_view pass, const GraphData&)>;

/// Runs every pass that `options` do not skip.
RewrittenGraph run_passes(const GraphData& graph, const PlanOptions& options,
                          const IsOffered& is_offered, const AfterPass& after_pass = {});

class Rewriter;

// Each returns the number of its rewrites.
int merge_duplicates(Rewriter& rewriter);
int match_activations(Rewriter& rewriter);
int match_group_norm(Rewriter& rewriter);
int match_norms(Rewriter& rewriter);
int match_softmax(Rewriter& rewriter);
int match_attention(Rewriter& rewriter);
int keep_attention_statistics(Rewriter& rewriter);
int quantized_weights(Rewriter& rewriter);
int int8_products(Rewriter& rewriter);
int half_weights(Rewriter& rewriter);
int sink_views(Rewriter& rewriter);
int fold_constants(Rewriter& rewriter);
int share_tables(Rewriter& rewriter);

}  // namespace kbay::detail

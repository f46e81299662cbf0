#include "graph/passes/passes.hpp"

#include <algorithm>

#include "graph/passes/rewriter.hpp"

namespace kbay::detail {
namespace {

struct Pass {
  std::string_view name;
  int (*run)(Rewriter&);
};

// The matchers compare values by identity, so duplicates are merged first. They are merged again
// afterwards, because the matchers build a separate mask for each attention.
constexpr Pass kPasses[] = {
    {"merge_duplicates", merge_duplicates},
    {"match_activations", match_activations},
    {"match_norms", match_norms},
    {"match_group_norm", match_group_norm},
    {"match_softmax", match_softmax},
    {"match_attention", match_attention},
    {"keep_attention_statistics", keep_attention_statistics},
    {"quantized_weights", quantized_weights},
    {"int8_products", int8_products},
    {"half_weights", half_weights},
    {"sink_views", sink_views},
    {"merge_duplicates", merge_duplicates},
    {"fold_constants", fold_constants},
    {"share_tables", share_tables},
};

void require_known(const std::string& name) {
  std::vector<std::string> names;
  for (const Pass& pass : kPasses) {
    if (std::ranges::count(names, pass.name) == 0) names.emplace_back(pass.name);
  }
  if (name != "all" && std::ranges::count(names, name) == 0)
    refuse("there is no pass ", quote(name), "; there are ", join(names, ", "), ", and 'all'");
}

}  // namespace

RewrittenGraph run_passes(const GraphData& graph, const PlanOptions& options,
                          const IsOffered& is_offered, const AfterPass& after_pass) {
  std::ranges::for_each(options.skip_passes, require_known);
  const auto is_skipped = [&](std::string_view name) {
    return std::ranges::count(options.skip_passes, name) > 0;
  };
  // The tables of names are left out, as they are slow to copy and no pass needs them.
  RewrittenGraph result{std::make_shared<GraphData>()};
  result.graph->values = graph.values;
  result.graph->nodes = graph.nodes;
  result.graph->inputs = graph.inputs;
  result.graph->outputs = graph.outputs;
  Rewriter rewriter(result, options.exact_specials, is_offered);
  if (!options.fuse || is_skipped("all")) {
    // Graph text omits a reshape that changes nothing, and a saved plan has to load as it was made.
    rewriter.sweep([](Expr) { return Value(); });
    return result;
  }
  for (const Pass& pass : kPasses) {
    const int count = is_skipped(pass.name) ? 0 : pass.run(rewriter);
    if (count == 0) continue;
    result.rewrites[std::string(pass.name)] += count;
    if (after_pass) after_pass(pass.name, *result.graph);
  }
  return result;
}

}  // namespace kbay::detail

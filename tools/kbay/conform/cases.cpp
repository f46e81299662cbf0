#include "conform/cases.hpp"

#include "conform/cases/table.hpp"
#include "conform/pointwise_calls.hpp"

namespace kbay::conform {

std::vector<Case> cases() {
  Table table;
  table.pointwise();
  table.reductions();
  table.views();
  table.products();
  table.aligned_products();
  table.many_operands();
  table.correlated_errors();
  table.unscaling();
  table.normalization();
  table.indexing();
  table.convolutions();
  table.pooling();
  table.attention();
  table.gradients();
  table.scans_and_sorts();
  table.shorthand();
  table.rewrites();
  table.row_chains();
  table.transpositions();
  table.batches();
  table.scatters();
  table.attention_in_networks();
  table.vision_and_audio();
  table.group_norms();
  table.pooling_gradients();
  table.affine_epilogues();
  table.quantized_weights();
  table.int8_products();
  return table.rows;
}

std::vector<Case> edge_cases() {
  Table table;
  for (const char* shape :
       {"[]", "[1]", "[0]", "[3,0,2]", "[7]", "[64]", "[1025]", "[2,1,2,1,2,3,2,2]", "[70001]"}) {
    const std::string inputs = replaced("a: f32$S; b: f32$S; y = ", "$S", shape);
    for (const detail::PointwiseRow& row : detail::kPointwiseRows) {
      if (row.operands == 1) table.add({""}, inputs + call_of(row));
    }
    table.add({""}, inputs + "$X(a)", {"sum", "mean", "softmax", "log_softmax"});
    table.add({""}, inputs + "$X",
              {"a + b", "a - b", "a * b", "a / b", "a < b", "pow(abs(a), b)", "maximum(a, b)",
               "minimum(a, b)", "cast(a, f16)", "relu(a + b)", "a * b + a"});
  }
  const std::string rows = "a: f32[37,37]; b: f32[37,37]; g: f32[37]; i: i64[37]; y = ";
  // Inputs far from zero, and inputs where one element dominates its row.
  for (const std::string x : {"a - 200", "a + 200", "a * 200"}) {
    table.add(
        {x}, rows + "$X",
        {"softmax($T)", "log_softmax($T)", "cross_entropy($T, i)", "layer_norm($T, g)",
         "max($T, [1])", "min($T, [1])", "sigmoid($T)", "silu($T)", "tanh($T)", "gelu_tanh($T)"});
  }
  table.add_large({""}, rows + "overwrite(a, $X)",
                  {"-a", "relu(a)", "silu(a)", "gelu(a)", "gelu_tanh(a)", "exp(a)", "tanh(a)",
                   "b - a", "a * b + a", "relu(a + b)", "softmax(a)", "log_softmax(a, 0)",
                   "layer_norm(a, g)", "rms_norm(a, g)", "a @ b", "b @ a"});
  return table.rows;
}

}  // namespace kbay::conform

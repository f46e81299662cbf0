// onednn/eltwise: one activation.
#include <cmath>
#include <kbay/half.hpp>

#include "domain.hpp"
#include "primitive.hpp"

namespace kbay::onednn {
namespace {

Lowered lower_activation(const sdk::Graph& graph) {
  using enum dnnl::algorithm;
  // With AVX-512, oneDNN's GELU has an error near 1e-6, which exceeds the tolerance for x < 0.
  if (graph.op(0) == "gelu" && has(dnnl::cpu_isa::avx512_core))
    decline("its gelu is not accurate enough with AVX-512");
  const dnnl::algorithm gelu = graph.op(0) == "gelu" ? eltwise_gelu_erf : eltwise_gelu_tanh;
  const dnnl::memory::desc layout = layout_of(graph.input(0));
  return {
      .description = dnnl::eltwise_forward::primitive_desc(
          cpu_engine(), dnnl::prop_kind::forward_inference,
          graph.op(0) == "relu" ? eltwise_relu : gelu, layout, layout, 0.0F, 0.0F, attributes()),
      .arguments = {{DNNL_ARG_SRC, graph.node(0).inputs[0], layout},
                    {DNNL_ARG_DST, graph.node(0).outputs[0], layout}}};
}

/// oneDNN's relu turns NaN into 0, and its GELUs turn -inf into NaN, so a second pass corrects
/// those values. For the same reason, its matmul and convolution fuse no activation.
template <class T>
class Activation : public sdk::Kernel {
 public:
  explicit Activation(const kbay_step& step)
      : primitive_(build(step, lower_activation)),
        x_(step.graph->nodes[0]->inputs[0]),
        y_(step.graph->nodes[0]->outputs[0]),
        count_(sdk::element_count(*step.graph->tensors[x_])) {}

  [[nodiscard]] std::int64_t workspace_bytes() const override {
    return primitive_->workspace_bytes();
  }

  void run(const kbay_run& run) const override {
    constexpr float kSaturated = 1e4F;  // beyond +-this, all three activations are x or 0
    primitive_->run(run);
    const T* const x = sdk::address<T>(run.buffers[x_]);
    T* const y = sdk::address<T>(run.buffers[y_]);
    for (std::int64_t i = 0; i < count_; ++i) {
      if (const auto value = static_cast<float>(x[i]); !(std::abs(value) < kSaturated))
        y[i] = value < 0 ? T(0.0F) : x[i];
    }
  }

 private:
  std::unique_ptr<sdk::Kernel> primitive_;
  int x_;
  int y_;
  std::int64_t count_;
};

void propose_eltwise(const sdk::Proposal& proposal) {
  constexpr double kFlopsPerElement = 60;
  if (!proposal.graph.matches(0, {"relu", "gelu", "gelu_tanh"}))
    return proposal.decline("it runs relu, gelu and gelu_tanh");
  propose(proposal, require_eltwise_domain, lower_activation,
          kFlopsPerElement * static_cast<double>(sdk::element_count(proposal.graph.output(0))),
          false);
}

std::unique_ptr<sdk::Kernel> build_eltwise(const kbay_step& step) {
  return sdk::Graph(*step.graph).output(0).dtype == KBAY_F32
             ? sdk::build<Activation<float>>(step)
             : sdk::build<Activation<BFloat16>>(step);
}

}  // namespace

const sdk::Engine kEltwise{"eltwise", propose_eltwise, build_eltwise};

}  // namespace kbay::onednn

#include <kbay/kbay.hpp>

#include "worker.hpp"

namespace {

std::string graph_of(const std::string& op) {
  if (op == "matmul") return "y = x0 @ x1";
  if (op == "gelu_tanh") return "y = gelu_tanh(x0)";
  if (op == "affine_gelu") return "y = gelu_tanh(x0 * x1 + x2)";
  if (op == "unscale") return "y, finite = unscale(x0, 1024)";
  return "y = 0.5 * x0 * (1 + tanh(0.7978845608028654 * (x0 + 0.044715 * x0 * x0 * x0)))";
}

bench::Call prepare(const bench::Job& job) {
  const kbay::DType half = job.dtype == "f16" ? kbay::DType::f16 : kbay::DType::bf16;
  const auto wrap = [&](const bench::Array& array) {
    return kbay::Tensor::wrap(array.memory.get(),
                              {job.dtype == "f32" ? kbay::DType::f32 : half, array.shape});
  };
  std::vector<kbay::Tensor> inputs;
  std::map<std::string, kbay::TensorSpec> known;
  for (const bench::Array& array : job.inputs) {
    const std::string name = "x" + std::to_string(inputs.size());
    known[name] =
        inputs
            .emplace_back(job.constant && !inputs.empty() ? wrap(array).as_constant() : wrap(array))
            .spec();
  }

  const kbay::Backend cpu = kbay::Runtime({.threads = job.threads}).backend("cpu");
  const std::string text = graph_of(job.variant == "one op" ? "gelu_tanh" : job.op);
  const kbay::Plan plan =
      cpu.plan(kbay::Graph::parse(text, known), {.fuse = job.variant != "op by op"});
  std::vector<kbay::Tensor> outputs = plan.make_outputs(inputs);
  outputs[0] = wrap(job.output);
  return [plan, inputs, outputs, context = std::make_shared<kbay::Context>(plan)] {
    plan.run(*context, inputs, outputs);
  };
}

}  // namespace

int main() { return bench::serve(prepare); }

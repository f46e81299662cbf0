#include "check/reference_op.hpp"

#include "base/access.hpp"
#include "base/dtype.hpp"

namespace kbay::detail {

void ReferenceOp::plan_for(const std::vector<Tensor>& inputs) {
  std::vector<TensorSpec> specs;
  for (const Tensor& input : inputs) specs.push_back(input.spec());
  if (plan_ && specs == specs_) return;
  Graph graph;
  std::vector<Value> operands;
  for (const TensorSpec& spec : specs)
    operands.push_back(graph.input(cat("in", operands.size()), spec));
  const std::vector<Value> results =
      apply(Access::data(graph), *node.op, operands, node.attributes);
  for (std::size_t i = 0; i < results.size(); ++i) graph.output(cat("out", i), results[i]);
  context_.emplace(plan_.emplace(backend_.plan(graph)));
  specs_ = std::move(specs);
}

std::vector<Tensor> ReferenceOp::operator()(const std::vector<Tensor>& inputs) {
  if (node.op->kind == OpKind::overwrite) return {inputs[1]};
  plan_for(inputs);
  std::vector<Tensor> outputs = plan_->make_outputs(inputs);
  plan_->run(*context_, inputs, outputs);
  context_->synchronize();
  for (Tensor& output : outputs) {
    if (is_float(output.dtype()) && output.dtype() != DType::f64)
      output = output.to_host(DType::f64);
  }
  return outputs;
}

}  // namespace kbay::detail

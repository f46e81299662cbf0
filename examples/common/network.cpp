#include "common/network.hpp"

#include <cstring>

#include "common/files.hpp"

namespace example {

using namespace kbay;

Network::Network(Backend backend, const std::vector<Graph>& graphs, NamedTensors weights,
                 const PlanOptions& options)
    : backend_(std::move(backend)) {
  // Convert one weight at a time, so that memory never holds two copies of all of them.
  for (const Graph& graph : graphs) {
    for (const Port& port : graph.inputs()) {
      if (!port.spec.constant || held_.contains(port.name)) continue;
      const auto entry = weights.extract(port.name);
      if (!entry) refuse("the weights have no tensor '" + port.name + "'");
      const Tensor& weight = entry.mapped();
      if (weight.shape() != port.spec.shape)
        refuse("the weight '" + port.name + "' is " + to_string(weight.spec()) +
               ", and the configuration calls for " + to_string(port.spec));
      held_[port.name] =
          backend_
              .upload(weight.dtype() == port.spec.dtype ? weight : weight.to_host(port.spec.dtype))
              .as_constant();
    }
  }
  weights.clear();

  for (const Graph& graph : graphs) {
    const Plan& plan = plans_.emplace_back(backend_.plan(graph, options));
    outputs_.push_back(plan.make_outputs({}).front());
    contexts_.emplace_back(plan);
  }
  pack_constants(plans_, held_);
}

Tensor Network::run(std::size_t graph, const NamedTensors& given) {
  std::vector<Tensor> inputs;
  for (const Port& port : plans_[graph].inputs())
    inputs.push_back(given.contains(port.name) ? backend_.upload(given.at(port.name)) : held(port));
  plans_[graph].run(contexts_[graph], inputs, std::span(&outputs_[graph], 1));
  contexts_[graph].synchronize();
  return outputs_[graph];
}

const Tensor& Network::held(const Port& port) {
  Tensor& tensor = held_[port.name];
  if (tensor) return tensor;
  const Tensor zeros = Tensor::empty(port.spec.dtype, port.spec.shape);
  std::memset(zeros.mutable_data(), 0, zeros.size() * size_of(zeros.dtype()));
  return tensor = backend_.upload(zeros);
}

}  // namespace example

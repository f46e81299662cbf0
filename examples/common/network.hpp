#pragma once

#include <kbay/kbay.hpp>

namespace example {

/// Graphs that share their weights and their state, planned and ready to run.
class Network {
 public:
  /// A graph's constants come from `weights`, by name. The inputs that are neither constant nor
  /// given to `run` are state, which starts as zeros.
  Network(kbay::Backend backend, const std::vector<kbay::Graph>& graphs, kbay::NamedTensors weights,
          const kbay::PlanOptions& options = {});

  /// Returns the graph's only output, on the device. The graph's next run overwrites it.
  kbay::Tensor run(std::size_t graph, const kbay::NamedTensors& given);

  [[nodiscard]] const std::vector<kbay::Plan>& plans() const { return plans_; }

 private:
  const kbay::Tensor& held(const kbay::Port& port);

  kbay::Backend backend_;
  kbay::NamedTensors held_;
  std::vector<kbay::Plan> plans_;
  std::vector<kbay::Tensor> outputs_;
  std::vector<kbay::Context> contexts_;
};

}  // namespace example

#pragma once

#include <mutex>

#include "arrays.hpp"

namespace kbay::python {

/// A plan, with the contexts that its callers take turns with. No method needs the GIL.
class Runner {
 public:
  Runner(DevicePointer on, Plan made);

  /// Gives each input the layout and the constness that the plan was made for.
  void adapt(Arguments& inputs) const;
  /// Returns when the work has finished, unless it is queued on the caller's stream.
  std::vector<Array> run(Arguments& inputs);

  const DevicePointer device;
  const Plan plan;

 private:
  [[nodiscard]] std::vector<Tensor> make_outputs(const Arguments& inputs) const;
  void run_on_host(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs);

  bool takes_indices_ = false;
  bool pools_outputs_ = false;
  std::mutex mutex_;
  std::vector<Context> idle_;                          // on the host
  std::map<std::optional<void*>, Context> by_stream_;  // on any other device
};

}  // namespace kbay::python

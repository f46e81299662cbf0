// Tracing turns a stretch of a block into one plan, for given shapes. Arithmetic on shapes is
// evaluated on the way. The stretch ends at an op that runs on the host, or at one that needs the
// values of a tensor that the plan computes.
#pragma once

#include <mutex>

#include "program.hpp"

namespace kbay::onnx {

/// The model's constants on the device. Each is uploaded once, on first use. Thread-safe.
class Weights {
 public:
  Weights(const Backend& backend, std::optional<DType> precision)
      : backend_(backend), precision_(precision) {}

  Tensor get(const SlotInfo& slot);
  /// A constant that belongs to the part of the program at `key`.
  Tensor get(const void* key, const std::function<Tensor()>& make);

 private:
  const Backend& backend_;
  std::optional<DType> precision_;
  std::mutex mutex_;
  std::unordered_map<const void*, Tensor> tensors_;
};

struct Segment {
  /// A plan input comes from the frame, or is held here, or else is the seed for random ops.
  struct Input {
    Slot slot = kOmitted;
    Tensor held{};
  };

  std::optional<Plan> plan;  ///< none if there is nothing to compute
  std::vector<Input> inputs;
  // The frame after it consists of these three.
  std::vector<std::pair<Slot, const ElementType*>> computed;  ///< the plan's outputs
  Frame evaluated;
  std::map<Slot, Slot> forwarded;  ///< from the frame before it

  bool is_whole_model = false;
  std::size_t end = 0;
  Slot needed = kOmitted;  ///< the instruction at `end` needs its values
};

struct TraceContext {
  const Program& program;
  const Backend& backend;
  const ModelOptions& options;
  Weights& weights;
};

/// The layout that a plan assumes for a tensor of the frame.
TensorSpec planned_spec(const Tensor& tensor);

Segment trace(const TraceContext& context, const Block& block, std::size_t start,
              const Frame& frame);

}  // namespace kbay::onnx

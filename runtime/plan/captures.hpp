// The tensors that a compiled function holds: its weights, and those that its body captures.
#pragma once

#include <kbay/backend.hpp>
#include <unordered_map>

#include "base/fork.hpp"

namespace kbay::detail {

/// Shared by all of a function's plans, so that each tensor is uploaded and packed once.
class HeldTensors {
 public:
  HeldTensors(Backend backend, NamedTensors weights)
      : backend_(std::move(backend)), weights_(std::move(weights)) {}

  /// On the device, and constant.
  Tensor weight(const std::string& name);
  /// On the device.
  Tensor captured(const Tensor& tensor);

 private:
  Backend backend_;
  Mutex mutex_;
  NamedTensors weights_;
  /// By the original's serial. An upload lives as long as a plan holds it.
  std::unordered_map<std::uint64_t, std::weak_ptr<const TensorData>> uploads_;
};

/// While it lives, `capture` and `weight` on this thread add inputs to `graph`.
class CaptureScope {
 public:
  CaptureScope(HeldTensors& held, Graph graph, std::int64_t useful_alignment);
  CaptureScope(const CaptureScope&) = delete;
  CaptureScope& operator=(const CaptureScope&) = delete;
  ~CaptureScope();

  /// The innermost of this thread. `caller` is for the error if there is none.
  static CaptureScope& current(const char* caller);
  /// The same tensor is one input, however often it is added.
  Value add(const Tensor& tensor, const std::string& name);

  HeldTensors& held;
  std::vector<Tensor> tensors;  ///< for the inputs that were added, in their order

 private:
  Graph graph_;
  std::int64_t useful_alignment_;
  std::unordered_map<std::uint64_t, Value> values_;  // by serial
  CaptureScope* outer_;
};

}  // namespace kbay::detail

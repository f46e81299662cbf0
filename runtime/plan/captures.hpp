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

  /// Returns the weight as a constant on the device.
  Tensor weight(const std::string& name);
  /// Returns the tensor on the device, uploading it if necessary.
  Tensor captured(const Tensor& tensor);

 private:
  Backend backend_;
  Mutex mutex_;
  NamedTensors weights_;
  /// Keyed by the original tensor's serial number. An upload lives as long as a plan holds it.
  std::unordered_map<std::uint64_t, std::weak_ptr<const TensorData>> uploads_;
};

/// While this scope is alive, `capture` and `weight` on this thread add inputs to `graph`.
class CaptureScope {
 public:
  CaptureScope(HeldTensors& held, Graph graph, std::int64_t useful_alignment);
  CaptureScope(const CaptureScope&) = delete;
  CaptureScope& operator=(const CaptureScope&) = delete;
  ~CaptureScope();

  /// This thread's innermost scope. If there is none, the error names `caller`.
  static CaptureScope& current(const char* caller);
  /// Adding the same tensor again returns the same graph input.
  Value add(const Tensor& tensor, const std::string& name);

  HeldTensors& held;
  std::vector<Tensor> tensors;  ///< the tensors of the added inputs, in order

 private:
  Graph graph_;
  std::int64_t useful_alignment_;
  std::unordered_map<std::uint64_t, Value> values_;  // keyed by tensor serial number
  CaptureScope* outer_;
};

}  // namespace kbay::detail

#pragma once

#include <kbay/backend.hpp>

namespace kbay::detail {

/// Puts host values on a backend's own stream without waiting for it, but once in many megabytes.
class BatchUploader {
 public:
  explicit BatchUploader(Backend backend) : backend_(std::move(backend)) {}
  BatchUploader(const BatchUploader&) = delete;
  BatchUploader& operator=(const BatchUploader&) = delete;
  ~BatchUploader();

  /// `to` is dense, and has as many elements as `values`.
  void fill(const Tensor& to, const Tensor& values);
  /// The tensors where the backend can use them, until the next call.
  std::vector<Tensor> place(const std::vector<Tensor>& batch);

 private:
  void drain();

  Backend backend_;
  std::vector<Tensor> places_;  // reused, so that a recorded plan finds the same addresses
  std::vector<Tensor> in_flight_;
  std::int64_t bytes_in_flight_ = 0;
};

}  // namespace kbay::detail

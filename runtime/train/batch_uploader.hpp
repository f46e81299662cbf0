#pragma once

#include <kbay/backend.hpp>

namespace kbay::detail {

/// Uploads host tensors asynchronously on a backend's own stream. It synchronizes only once many
/// megabytes are in flight.
class BatchUploader {
 public:
  explicit BatchUploader(Backend backend) : backend_(std::move(backend)) {}
  BatchUploader(const BatchUploader&) = delete;
  BatchUploader& operator=(const BatchUploader&) = delete;
  ~BatchUploader();

  /// `to` is dense, and has as many elements as `values`.
  void fill(const Tensor& to, const Tensor& values);
  /// Returns the batch in memory that the backend can use. The results are valid until the next
  /// call.
  std::vector<Tensor> place(const std::vector<Tensor>& batch);

 private:
  void drain();

  Backend backend_;
  std::vector<Tensor> places_;  // reused, so that a captured plan sees the same addresses
  std::vector<Tensor> in_flight_;
  std::int64_t bytes_in_flight_ = 0;
};

}  // namespace kbay::detail

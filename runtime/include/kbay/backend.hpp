#pragma once

#include <kbay/function.hpp>

namespace kbay {

namespace detail {
struct BackendData;
}

/// A device together with all engines that can run on it. This is a thread-safe handle, and may
/// outlive its Runtime. Compiled functions, uploads and downloads all run in order on the backend's
/// own stream.
class KBAY_API Backend {
 public:
  [[nodiscard]] const std::string& name() const;  ///< "cpu", "cuda:0"
  [[nodiscard]] std::string description() const;

  /// This backend, but an op that it has no engine for runs on `other`, with a warning. Such a step
  /// waits for the device, and copies its tensors there and back.
  [[nodiscard]] Backend with_fallback(const Backend& other) const;

  /// Allocates an uninitialized contiguous tensor on the device.
  [[nodiscard]] Tensor empty(DType dtype, const Shape& shape) const;
  /// Returns `tensor` itself if this backend can already access it, or else a contiguous copy on
  /// the device.
  [[nodiscard]] Tensor upload(const Tensor& tensor) const;
  /// Copies `tensor` to the device to match `spec`, the spec of a plan input. The copy has the
  /// spec's strides, and is constant if the spec is.
  [[nodiscard]] Tensor upload(const Tensor& tensor, const TensorSpec& spec) const;
  /// Wraps the caller's device memory without copying. `handle` is a pointer, or a handle such as a
  /// cl_mem.
  [[nodiscard]] Tensor wrap(void* handle, const TensorSpec& spec, std::int64_t byte_offset = 0,
                            std::shared_ptr<void> owner = {}) const;

  [[nodiscard]] Plan plan(const Graph& graph, const PlanOptions& options = {}) const;

  /// Loads a plan written by Plan::save, without autotuning. If the device or a version differs, or
  /// if filters or errata rule out a saved choice, the stored graph is planned again, and a warning
  /// and Plan::origin give the reason. `options` are combined with the saved options.
  [[nodiscard]] Plan load_plan(const std::string& path, const PlanOptions& options = {}) const;

  /// Compiles `body`, which takes Values or one std::vector<Value>, and returns a Value or a vector
  /// of them. It is traced once per new signature, possibly on several threads at once.
  template <class Body>
  [[nodiscard]] auto compile(Body body, const PlanOptions& options = {},
                             const char* file = __builtin_FILE(),
                             int line = __builtin_LINE()) const {
    return compile(NamedTensors(), std::move(body), options, file, line);
  }
  /// As above, but the function owns `weights`, which the body looks up with kbay::weight. Their
  /// values must not change. For weights from map_tensors, only the prepacked copies stay in
  /// memory.
  template <class Body>
  [[nodiscard]] auto compile(NamedTensors weights, Body body, const PlanOptions& options = {},
                             const char* file = __builtin_FILE(),
                             int line = __builtin_LINE()) const {
    std::function typed{std::move(body)};
    constexpr bool single = std::is_same_v<typename decltype(typed)::result_type, Value>;
    return Function<std::conditional_t<single, Tensor, std::vector<Tensor>>>(
        *this, detail::make_tracer(std::move(typed), file, line), options, std::move(weights));
  }

  /// Waits for the backend's own stream. Throws if a kernel launched by this thread reported bad
  /// data, such as an index out of range.
  void synchronize() const;

 private:
  friend struct detail::Access;
  Backend() = default;
  std::shared_ptr<const detail::BackendData> data_;
};

}  // namespace kbay

#pragma once

#include <kbay/function.hpp>

namespace kbay {

namespace detail {
struct BackendData;
}

/// A device with every engine that can run on it. A thread-safe handle, which may outlive its
/// Runtime. Compiled functions, uploads and reads all use the backend's own stream, in order.
class KBAY_API Backend {
 public:
  [[nodiscard]] const std::string& name() const;  ///< "cpu", "cuda:0"
  [[nodiscard]] std::string description() const;

  /// Dense memory on the device, not initialized.
  [[nodiscard]] Tensor empty(DType dtype, const Shape& shape) const;
  /// `tensor` itself if this backend can use it where it is; else a dense copy on the device.
  [[nodiscard]] Tensor upload(const Tensor& tensor) const;
  /// A copy on the device as a plan's input `spec` wants it: with its strides, and constant if it
  /// is.
  [[nodiscard]] Tensor upload(const Tensor& tensor, const TensorSpec& spec) const;
  /// The caller's device memory, without a copy: a pointer, or a handle such as a cl_mem.
  [[nodiscard]] Tensor wrap(void* handle, const TensorSpec& spec, std::int64_t byte_offset = 0,
                            std::shared_ptr<void> owner = {}) const;

  [[nodiscard]] Plan plan(const Graph& graph, const PlanOptions& options = {}) const;

  /// A plan from Plan::save, with no race. On another device or version, or where filters or errata
  /// now rule out a choice, it plans again from the graph inside, and says so in a warning and in
  /// Plan::origin. `options` add to those that were saved.
  [[nodiscard]] Plan load_plan(const std::string& path, const PlanOptions& options = {}) const;

  /// `body` takes Values, or one std::vector<Value>, and returns either of those. It is called
  /// once for each new signature, possibly from several threads at once.
  template <class Body>
  [[nodiscard]] auto compile(Body body, const PlanOptions& options = {},
                             const char* file = __builtin_FILE(),
                             int line = __builtin_LINE()) const {
    return compile(NamedTensors(), std::move(body), options, file, line);
  }
  /// The function owns `weights`, which the body asks for with kbay::weight. Their values must not
  /// change. With weights from map_tensors, only their packed forms stay in memory.
  template <class Body>
  [[nodiscard]] auto compile(NamedTensors weights, Body body, const PlanOptions& options = {},
                             const char* file = __builtin_FILE(),
                             int line = __builtin_LINE()) const {
    std::function typed{std::move(body)};
    constexpr bool single = std::is_same_v<typename decltype(typed)::result_type, Value>;
    return Function<std::conditional_t<single, Tensor, std::vector<Tensor>>>(
        *this, detail::make_tracer(std::move(typed), file, line), options, std::move(weights));
  }

  /// Waits for the backend's own stream, and raises any fault met by this thread's calls.
  void synchronize() const;

 private:
  friend struct detail::Access;
  Backend() = default;
  std::shared_ptr<const detail::BackendData> data_;
};

}  // namespace kbay

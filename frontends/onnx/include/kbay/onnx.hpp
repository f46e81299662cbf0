// Running ONNX models. Link the target kbay::onnx. docs/onnx.md is the guide.
#pragma once

#include <kbay/backend.hpp>

namespace kbay {

namespace onnx {
class Interpreter;
}

struct ModelOptions {
  PlanOptions plan{};
  /// f16 or bf16: runs an f32 model under autocast, with its weights stored in that dtype. The
  /// inputs and outputs keep their dtypes.
  std::optional<DType> precision{};
};

/// An input or output, as the model declares it.
struct ModelPort {
  std::string name{};
  DType dtype = DType::f32;
  /// A free size is -1. There is no shape if even the rank is free.
  std::optional<Shape> shape{};
  /// For each axis, the name of its size, such as "batch", or an empty string.
  std::vector<std::string> size_names{};
};

/// One plan of a run, with the tensors that it was given, weights included.
struct ModelPart {
  Plan plan;
  std::vector<Tensor> inputs{};
  bool is_whole_model = false;  ///< it alone computes the model, for any inputs of these shapes
};

/// A loaded model. It plans each new set of input shapes on first use, and all plans share one copy
/// of the weights. This is a thread-safe handle.
class KBAY_API Model {
 public:
  [[nodiscard]] const std::vector<ModelPort>& inputs() const;
  [[nodiscard]] const std::vector<ModelPort>& outputs() const;

  /// Takes host or device tensors, and returns when the work has finished. The outputs stay on the
  /// device, so they can be passed to the next call without a copy.
  [[nodiscard]] NamedTensors run(const NamedTensors& inputs) const;

  /// Runs the model, and returns the distinct plans that ran, for `check`, `diff` or a profile.
  /// There is one, unless a size or a branch depends on computed values.
  [[nodiscard]] std::vector<ModelPart> parts(const NamedTensors& inputs) const;

 private:
  friend class onnx::Interpreter;
  Model() = default;
  std::shared_ptr<onnx::Interpreter> interpreter_;
};

/// The file and its external data are memory-mapped, so they must not be modified in place while
/// the model is alive. A model with unsupported ops is refused, with a list of them all.
KBAY_API Model load_onnx(const Backend& backend, const std::string& path,
                         const ModelOptions& options = {});
/// From the bytes of a file that has no external data. The weights are copied.
KBAY_API Model load_onnx(const Backend& backend, std::span<const std::byte> bytes,
                         const ModelOptions& options = {});

}  // namespace kbay

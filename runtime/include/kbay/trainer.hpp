#pragma once

#include <kbay/loss_scaler.hpp>
#include <kbay/module.hpp>
#include <kbay/optimizer.hpp>
#include <kbay/sharding.hpp>

namespace kbay {

namespace detail {
struct StepReport;
class Trainer;
}  // namespace detail

/// The metrics of one training step. They stay on the device until the first accessor is called,
/// which synchronizes.
class KBAY_API StepMetrics {
 public:
  [[nodiscard]] float loss() const;
  [[nodiscard]] float loss_scale() const;  ///< the scale that this step used
  /// True if a gradient accumulated so far was infinite or NaN, so that the update is skipped.
  [[nodiscard]] bool overflow() const { return !gradients_valid(); }
  [[nodiscard]] bool gradients_valid() const;
  [[nodiscard]] float gradient_norm() const;  ///< unscaled, and before any clipping

 private:
  friend struct detail::Access;
  StepMetrics() = default;
  std::shared_ptr<detail::StepReport> data_;
};

struct TrainerOptions {
  /// The dtype of matmul, convolution and attention: f32, f16 or bf16. Master weights are f32.
  DType precision = DType::f32;
  double learning_rate = 1e-3;
  /// By default f16 uses the default LossScalerOptions, and other dtypes a fixed scale of 1.
  std::optional<LossScalerOptions> loss_scaling{};
  std::optional<double> max_gradient_norm{};
  /// Gradient accumulation: the weights are updated once per this many steps, with the mean
  /// gradient.
  std::int64_t accumulation_steps = 1;
  std::uint64_t seed = 0;  ///< seeds dropout and weight initialization
  /// Starting weights, by name. They are copied, and missing ones get their initial values.
  NamedTensors weights{};
  /// Called for each weight missing from `weights`, one at a time, so that they need not all be in
  /// memory at once. Return an empty Tensor to use the initial values.
  std::function<Tensor(const std::string& name)> read_weight{};
  PlanOptions plan{};
  /// Shards training across the ranks of a backend from Ranks. All ranks must then make the same
  /// calls, each with its own batch.
  std::optional<ShardingOptions> sharding{};
};

/// Owns a model's weights and all training state on one backend. Which parameters are frozen or
/// tied is fixed at construction. Use it from one thread at a time.
class KBAY_API MixedPrecisionTrainer {
 public:
  /// Computes the loss from the model's output and the target. The target is the last tensor of a
  /// batch, and is not passed to the model. If the Loss is empty, the model takes the whole batch
  /// and returns the loss itself.
  using Loss = std::function<Value(const Value& output, const Value& target)>;

  MixedPrecisionTrainer(const Backend& backend, std::shared_ptr<const nn::Module> model, Loss loss,
                        std::shared_ptr<const Optimizer> optimizer, TrainerOptions options = {});
  MixedPrecisionTrainer(MixedPrecisionTrainer&&) noexcept;
  MixedPrecisionTrainer& operator=(MixedPrecisionTrainer&&) noexcept;
  ~MixedPrecisionTrainer();

  /// Runs forward, loss scaling, backward, unscaling, the overflow check, the optimizer update and
  /// the scale update, as one plan per batch signature. It does not wait for the device.
  StepMetrics train_step(const std::vector<Tensor>& batch);
  /// The plan of a step that updates the weights, compiled if necessary.
  [[nodiscard]] Plan plan_for(const std::vector<TensorSpec>& batch);
  /// Runs the model in eval mode: no dropout, and no change of state.
  [[nodiscard]] Tensor predict(const std::vector<Tensor>& inputs);

  /// Applies to subsequent steps, without recompiling.
  void set_learning_rate(double rate);
  /// The number of train_step calls since training began, which gives the position in the dataset.
  [[nodiscard]] std::int64_t steps() const;
  /// A host copy of the master weights and the buffers, unsharded and in f32.
  [[nodiscard]] NamedTensors weights() const;
  /// Calls `use` with a copy like that of weights(), on the device unless `options` say otherwise.
  void with_weights(const GatherOptions& options, const std::function<void(NamedTensors&)>& use);
  /// The sharding units. Without sharding, the whole model is one unit.
  [[nodiscard]] std::vector<ShardUnit> units() const;

  /// Atomically writes a .safetensors checkpoint. `extras` are additional tensors to store, such as
  /// the state of a data loader. With sharding, rank 0 writes the file, and it can be loaded with
  /// any number of ranks.
  void save(const std::string& path, const NamedTensors& extras = {}) const;
  /// Loads a checkpoint and returns its extras. If the file does not match the model and the
  /// optimizer, nothing is changed.
  NamedTensors load(const std::string& path);

 private:
  std::unique_ptr<detail::Trainer> data_;
};

}  // namespace kbay

#pragma once

#include <kbay/backend.hpp>

namespace kbay {

struct LossScalerOptions {
  float initial_scale = 1024;
  float growth_factor = 2;
  float backoff_factor = 0.5;
  /// Consecutive steps without overflow before the scale grows.
  std::int32_t growth_interval = 2000;
  float min_scale = 1;
  float max_scale = 65536;
};

/// The state to checkpoint in order to resume.
struct LossScalerState {
  float scale = 0;
  std::int32_t clean_steps = 0;
  /// Consecutive steps that overflowed with the scale already at min_scale. Scaling cannot fix
  /// those, so a warning is logged.
  std::int32_t overflows_at_floor = 0;

  bool operator==(const LossScalerState&) const = default;
};

/// Dynamic loss scaling. Each training step calls scale, unscale and update, in that order. The
/// state lives on the backend's device, and none of the three synchronizes with it. Use it from one
/// thread at a time.
class KBAY_API LossScaler {
 public:
  explicit LossScaler(const Backend& backend, const LossScalerOptions& options = {});
  LossScaler(LossScaler&&) noexcept;
  LossScaler& operator=(LossScaler&&) noexcept;
  ~LossScaler();

  /// The loss times the scale, in f32, or in f64 for an f64 loss.
  [[nodiscard]] Tensor scale(const Tensor& loss) const;

  /// Divides the gradients by the scale, in place and in one pass. Returns a scalar bool on the
  /// device that is true if all gradients unscaled in this step are finite; use it to gate the
  /// weight update. Unscaling a gradient twice in one step is an error, and changes nothing.
  Tensor unscale(const std::vector<Tensor>& gradients);

  /// Ends the step: the scale shrinks after an overflow, and grows after enough steps without one.
  void update();

  /// The scale as a scalar f32 on the device, for use in the caller's own graphs.
  [[nodiscard]] Tensor scale_tensor() const;
  [[nodiscard]] LossScalerState state() const;  ///< waits for the device
  void restore(const LossScalerState& state);

 private:
  struct Data;
  std::unique_ptr<Data> data_;
};

}  // namespace kbay

#include "train/scale_rule.hpp"

#include <cmath>
#include <kbay/ops.hpp>

#include "base/message.hpp"

namespace kbay::detail {

LossScalerOptions validated(const LossScalerOptions& options) {
  const auto require = [](bool holds, const char* rule) {
    if (!holds) refuse("LossScaler: ", rule);
  };
  require(
      options.min_scale > 0 && std::isnormal(options.min_scale) && std::isfinite(options.max_scale),
      "min_scale has to be positive, and max_scale finite");
  require(options.min_scale <= options.initial_scale && options.initial_scale <= options.max_scale,
          "initial_scale has to lie between min_scale and max_scale");
  require(options.growth_factor >= 1 && std::isfinite(options.growth_factor),
          "growth_factor has to be 1 or more");
  require(options.backoff_factor > 0 && options.backoff_factor <= 1,
          "backoff_factor has to be above 0 and at most 1");
  require(options.growth_interval >= 1, "growth_interval has to be 1 or more");
  return options;
}

ScaleState advance(const ScaleState& state, const Value& finite, const LossScalerOptions& options) {
  const auto& [scale, clean_steps, at_floor] = state;
  const Value streak = where(finite, clean_steps + 1, 0);
  const Value grows = streak >= options.growth_interval;
  const Value grown = where(grows, scale * options.growth_factor, scale);
  const Value shrunk = scale * options.backoff_factor;
  const Value stuck = where(finite, false, scale <= options.min_scale);
  const Value next =
      minimum(maximum(where(finite, grown, shrunk), options.min_scale), options.max_scale);
  return {overwrite(scale, next), overwrite(clean_steps, where(grows, 0, streak)),
          overwrite(at_floor, where(stuck, at_floor + 1, 0))};
}

void MinScaleWarning::notice(bool collapsed, float floor, const Host& host) {
  if (warned_.exchange(collapsed) || !collapsed) return;
  host.log(LogLevel::warning, cat("the loss scale is at its floor of ", static_cast<double>(floor),
                                  " and the gradients still overflow, so steps are being skipped"));
}

}  // namespace kbay::detail

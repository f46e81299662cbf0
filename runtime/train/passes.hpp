// Traces the forward and backward passes, on unsharded weights.
#pragma once

#include <set>

#include "graph/gradient.hpp"
#include "train/recipe.hpp"

namespace kbay::detail {

/// `state` holds the weights, any low-precision copies of them, the seed, the step count and the
/// loss scale.
class Passes {
 public:
  Passes(const TrainerConfig& recipe, const NamedValues& state) : recipe_(recipe), state_(state) {}

  void predict(const Values& inputs);
  void forward(Values batch);
  void backward();

  Value result;  ///< the loss, or the prediction
  /// These two have one entry per weight, which is empty if the weight has no update or gradient.
  Values updated_buffers;
  Values gradients;               ///< times the loss scale, divided by the number of ranks
  std::set<std::string> lowered;  ///< the weights that are read in low precision

 private:
  [[nodiscard]] nn::Trace trace(const nn::TraceOptions& options) const;
  Value loss_of(nn::Trace& trace, Values batch) const;
  Values in_precision(const Values& results);

  const TrainerConfig& recipe_;
  const NamedValues& state_;
};

}  // namespace kbay::detail

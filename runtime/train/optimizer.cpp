#include <cmath>
#include <kbay/ops.hpp>
#include <kbay/optimizer.hpp>

#include "graph/gradient.hpp"

namespace kbay {

using namespace detail;

namespace {

void require_size(std::string_view name, double value) {
  if (!(value >= 0) || std::isinf(value))
    refuse(name, " has to be finite and not negative, and is ", value);
}

/// 1 - beta^step, in a form that avoids cancellation in f32.
Value bias_correction(double beta, const Value& step) {
  const Value t = tanh(step * (-0.5 * std::log(beta)));
  return 2 * t / (1 + t);
}

// A moment that gets no gradient decays into the subnormal range, where CPUs are many times slower.
// These thresholds prevent that, and are far too small to affect a weight.
constexpr double kLeastMoment = 0x1p-100;  // leaves room to multiply by the learning rate
constexpr double kLeastSquare = 0x1p-125;

Value flushed(const Value& moment) { return where(abs(moment) < kLeastMoment, 0, moment); }

}  // namespace

Sgd::Sgd(const SgdOptions& options) : options_(options) {
  require_size("Sgd: momentum", options.momentum);
  require_size("Sgd: weight_decay", options.weight_decay);
  if (options.nesterov && options.momentum == 0) refuse("Sgd: nesterov needs some momentum");
}

std::vector<std::string> Sgd::state_names() const {
  if (options_.momentum == 0) return {};
  return {"momentum_buffer"};
}

Optimizer::Rule Sgd::rule(const Value& rate, const Value&) const {
  return [options = options_, descent = -rate](Slot& slot) {
    Value step = slot.gradient;
    if (options.weight_decay != 0) step = step + slot.weight * options.weight_decay;
    if (options.momentum != 0) {
      const Value velocity = slot.state.at(0) = flushed(step + slot.state.at(0) * options.momentum);
      step = options.nesterov ? step + velocity * options.momentum : velocity;
    }
    slot.weight = slot.weight + step * descent;
  };
}

AdamW::AdamW(AdamWOptions options) : options_(std::move(options)) {
  require_size("AdamW: eps", options_.eps);
  require_size("AdamW: weight_decay", options_.weight_decay);
  for (const double beta : {options_.beta1, options_.beta2}) {
    if (!(beta >= 0 && beta < 1))
      refuse("AdamW: a beta has to be from 0 to below 1, and is ", beta);
  }
}

std::vector<std::string> AdamW::state_names() const { return {"exp_avg", "exp_avg_sq"}; }

Optimizer::Rule AdamW::rule(const Value& rate, const Value& update) const {
  // The second moment's bias correction is folded into eps and the step size.
  const Value root = sqrt(bias_correction(options_.beta2, update));
  const Value descent = -rate * root / bias_correction(options_.beta1, update);
  const Value eps = root * options_.eps;
  const Value kept = 1 - rate * options_.weight_decay;
  return [=, options = options_](Slot& slot) {
    const Value& g = slot.gradient;
    Value& first = slot.state.at(0);
    Value& second = slot.state.at(1);
    first = flushed(g * (1 - options.beta1) + first * options.beta1);
    second = g * g * (1 - options.beta2) + second * options.beta2;
    second = where(second < kLeastSquare, 0, second);
    const Value move = first / (sqrt(second) + eps) * descent;
    const bool decays = options.weight_decay != 0 && (!options.decays || options.decays(slot.name));
    slot.weight = move + (decays ? slot.weight * kept : slot.weight);
  };
}

Value global_norm(const std::vector<Value>& gradients, const Value& factor) {
  if (gradients.empty()) refuse("global_norm: needs some gradients");
  Values squares;
  for (const Value& gradient : gradients)
    squares.push_back(sum(pow(cast(barrier(gradient), DType::f32) * factor, 2)));
  return sqrt(total_of(squares));
}

Value clip_factor(const Value& norm, double max_norm) {
  if (!(max_norm > 0)) refuse("the largest gradient norm has to be positive, and is ", max_norm);
  return minimum(max_norm / (norm + 1e-6), 1);
}

}  // namespace kbay

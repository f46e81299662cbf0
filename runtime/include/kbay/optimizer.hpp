// Optimizers are written as pointwise ops, so the update fuses with the gradient unscaling before
// it and the casts after it into one pass over memory.
#pragma once

#include <functional>
#include <kbay/graph.hpp>

namespace kbay {

class KBAY_API Optimizer {
 public:
  /// One parameter with its gradient and optimizer state, all in f32.
  struct Slot {
    std::string name{};
    Value weight{};
    Value gradient{};
    std::vector<Value> state{};  ///< in the order of state_names()
  };
  /// Replaces a slot's weight and state by their new values.
  using Rule = std::function<void(Slot&)>;

  virtual ~Optimizer() = default;
  /// The names of the per-parameter state tensors. Each has the parameter's shape and starts as
  /// zeros.
  [[nodiscard]] virtual std::vector<std::string> state_names() const = 0;
  /// Returns the update rule, after computing the terms that all parameters share. The learning
  /// `rate` and the `update` count (from 1) are scalar f32 values.
  [[nodiscard]] virtual Rule rule(const Value& rate, const Value& update) const = 0;
};

struct SgdOptions {
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;
};

class KBAY_API Sgd : public Optimizer {
 public:
  explicit Sgd(const SgdOptions& options = {});
  [[nodiscard]] std::vector<std::string> state_names() const override;
  [[nodiscard]] Rule rule(const Value& rate, const Value& update) const override;

 private:
  SgdOptions options_;
};

struct AdamWOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
  /// Whether weight decay applies to the named parameter. By default it applies to all.
  std::function<bool(const std::string&)> decays{};
};

class KBAY_API AdamW : public Optimizer {
 public:
  explicit AdamW(AdamWOptions options = {});
  [[nodiscard]] std::vector<std::string> state_names() const override;
  [[nodiscard]] Rule rule(const Value& rate, const Value& update) const override;

 private:
  AdamWOptions options_;
};

/// The L2 norm of all the gradients together, in f32, after each is multiplied by `factor`.
KBAY_API Value global_norm(const std::vector<Value>& gradients, const Value& factor = 1);
/// The factor that clips gradients with this `norm` to a norm of at most `max_norm`.
KBAY_API Value clip_factor(const Value& norm, double max_norm);

}  // namespace kbay

// A trainer's configuration: everything that is fixed for its lifetime.
#pragma once

#include <kbay/trainer.hpp>

#include "train/partition.hpp"

namespace kbay::detail {

/// The names of the trainer's state, which are also those in a checkpoint. One that ends in '/' is
/// followed by a parameter's name.
namespace state {
constexpr const char* kWeight = "weights/";
constexpr const char* kLow = "low/";
constexpr const char* kAccumulated = "accumulated/";
constexpr const char* kOptimizer = "optimizer/";
constexpr const char* kRate = "learning_rate";
constexpr const char* kSeed = "seed";
constexpr const char* kSteps = "steps";
constexpr const char* kUpdates = "updates";
constexpr const char* kPending = "accumulated_steps";
constexpr const char* kScale = "scaler/scale";
constexpr const char* kCleanSteps = "scaler/clean_steps";
constexpr const char* kAtFloor = "scaler/overflows_at_floor";
}  // namespace state

using NamedValues = std::map<std::string, Value>;

struct TrainerConfig {
  std::shared_ptr<const nn::Module> model;
  MixedPrecisionTrainer::Loss loss;
  std::shared_ptr<const Optimizer> optimizer;
  TrainerOptions options;
  Partition partition{};

  /// Validates the other fields, and fills in the partition and options.loss_scaling.
  void complete(int rank, int ranks);

  /// A summary that must be equal on all ranks.
  [[nodiscard]] std::string description() const;
  /// The names of the optimizer's state tensors for a weight.
  [[nodiscard]] std::vector<std::string> optimizer_state(const Weight& weight) const;
  /// Whether each rank accumulates its own unsharded gradients, instead of its shard of the reduced
  /// ones.
  [[nodiscard]] bool accumulates_locally(const FlatParameter& flat) const;
  [[nodiscard]] std::vector<ShardUnit> units() const;
};

}  // namespace kbay::detail

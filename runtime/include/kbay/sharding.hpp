// How a trainer shards a model across ranks, as FSDP does. A "unit" is a group of weights that are
// gathered together. docs/sharding.md is the guide.
#pragma once

#include <functional>
#include <kbay/module.hpp>

namespace kbay {

enum class ShardStrategy {
  full,     ///< weights are gathered for the forward pass, and again for the backward pass
  grad_op,  ///< weights are gathered once, and kept from the forward to the backward pass
  none,     ///< every rank holds all weights, gradients and optimizer state
};

/// The settings of one unit. Each dtype is f32, f16 or bf16.
struct UnitSettings {
  ShardStrategy strategy = ShardStrategy::full;
  /// The dtype in which weights are gathered and matmuls run. By default weights are gathered in
  /// f32, and TrainerOptions::precision applies.
  std::optional<DType> parameter_type{};
  /// The dtype in which gradients are reduced. By default that of the gathered weights.
  std::optional<DType> reduction_type{};
  DType buffer_type = DType::f32;
};

/// A module that a WrapPolicy may turn into a unit. Its descendants are visited before it.
struct WrapCandidate {
  const std::string& name;  ///< such as "h.0"
  const nn::Module& module;
  std::int64_t elements;   ///< the number of its weight elements that are in no unit yet
  UnitSettings& settings;  ///< the policy may change these
};

/// Whether the module becomes a unit.
using WrapPolicy = std::function<bool(const WrapCandidate&)>;

namespace wrap {

KBAY_API WrapPolicy always();
KBAY_API WrapPolicy by_size(std::int64_t fewest_elements);
/// Tries the policies in order, and stops at the first that returns true.
KBAY_API WrapPolicy any_of(std::vector<WrapPolicy> policies);

template <class... Classes>
WrapPolicy by_class() {
  return [](const WrapCandidate& candidate) {
    return ((dynamic_cast<const Classes*>(&candidate.module) != nullptr) || ...);
  };
}

}  // namespace wrap

struct ShardingOptions {
  struct Wrapped {
    std::shared_ptr<const nn::Module> module;
    std::optional<UnitSettings> settings{};
  };

  /// The settings of the root, which is always a unit and holds all remaining weights. They are
  /// also the default for the other units.
  UnitSettings settings{};
  WrapPolicy policy{};
  std::vector<Wrapped> by_hand{};
  /// These modules and their children are replicated on every rank. Their gradients are still
  /// averaged.
  std::vector<std::shared_ptr<const nn::Module>> ignored{};
  /// Selects modules that get their own f32 unit when they would otherwise be in f16 or bf16. By
  /// default those whose keeps_precision() is true, such as batch norm.
  WrapPolicy stays_f32{};

  /// How many units to prefetch (all-gather) ahead of the one in use, and the memory limit for
  /// them.
  int forward_prefetch = 1;
  int backward_prefetch = 1;
  std::optional<std::int64_t> max_prefetch_bytes{};
  /// Keeps weights, gradients and optimizer state in the host's memory.
  bool offload = false;
  /// With gradient accumulation, each rank accumulates unsharded gradients and communicates only in
  /// the step that updates the weights.
  bool accumulate_locally = false;
};

struct ShardUnit {
  std::string name{};  ///< the module's name; empty for the root
  UnitSettings settings{};
  std::vector<std::string> parameters{};
  std::int64_t elements = 0;
  std::int64_t bytes_per_rank = 0;  ///< upper bound for weights, gradients and optimizer state
  std::int64_t gathered_bytes = 0;  ///< extra memory while the unit is gathered
};

/// Formats the units as a human-readable table.
KBAY_API std::string to_string(const std::vector<ShardUnit>& units);

struct GatherOptions {
  bool on_host = false;
  bool rank0_only = false;  ///< the other ranks receive no tensors
  /// Writes changes to the tensors back to the weights. All ranks must make the same changes.
  bool write_back = false;
};

}  // namespace kbay

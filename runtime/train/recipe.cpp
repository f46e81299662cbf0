#include "train/recipe.hpp"

#include <cmath>

#include "base/dtype.hpp"
#include "base/message.hpp"
#include "train/scale_rule.hpp"

namespace kbay::detail {

void TrainerConfig::complete(int rank, int ranks) {
  if (!model || !optimizer) refuse("a trainer needs a model and an optimizer");
  require_training_type("precision", options.precision);
  if (options.accumulation_steps < 1) refuse("accumulation_steps has to be 1 or more");
  if (!(options.max_gradient_norm.value_or(1) > 0)) refuse("max_gradient_norm has to be positive");
  const ShardingOptions sharding = options.sharding.value_or(ShardingOptions{});
  if (std::min<std::int64_t>({sharding.forward_prefetch, sharding.backward_prefetch,
                              sharding.max_prefetch_bytes.value_or(0)}) < 0)
    refuse("a limit of prefetching is negative");

  partition = Partition(*model, sharding, options.precision, rank, ranks);
  if (std::ranges::none_of(partition.weights, &Weight::trainable))
    refuse("the model has no parameter to train");

  constexpr LossScalerOptions kFixed{.initial_scale = 1, .max_scale = 1};
  const bool has_f16 =
      std::ranges::any_of(partition.precisions,
                          [](const auto& entry) { return entry.second == DType::f16; }) ||
      std::ranges::count(partition.flats, DType::f16, &FlatParameter::reduction_type) > 0;
  options.loss_scaling =
      validated(options.loss_scaling.value_or(has_f16 ? LossScalerOptions{} : kFixed));
}

std::string TrainerConfig::description() const {
  std::string text;
  for (const Weight& weight : partition.weights) {
    text +=
        cat(weight.trainable ? "the weight " : "the fixed weight ", weight.name, " ", weight.type,
            weight.parameter.shape(), partition.is_sharded(weight) ? ", sharded" : ", whole",
            " in the unit ", quote(partition.units[weight.unit].name), "\n");
  }
  const LossScalerOptions& scaling = *options.loss_scaling;
  text += cat("loss scaling with an interval of ", scaling.growth_interval);
  for (const double number : {scaling.initial_scale, scaling.min_scale, scaling.max_scale,
                              scaling.growth_factor, scaling.backoff_factor})
    text += cat(", ", number);
  return text + cat("\naccumulation over ", options.accumulation_steps, " step(s)\nclipping at ",
                    options.max_gradient_norm.value_or(INFINITY), "\nthe optimizer's ",
                    join(optimizer->state_names(), ", "));
}

std::vector<std::string> TrainerConfig::optimizer_state(const Weight& weight) const {
  std::vector<std::string> names = optimizer->state_names();
  for (std::string& name : names) name = cat(state::kOptimizer, weight.name, "/", name);
  return names;
}

bool TrainerConfig::accumulates_locally(const FlatParameter& flat) const {
  return partition.ranks > 1 && options.accumulation_steps > 1 &&
         (!flat.is_sharded || options.sharding->accumulate_locally);
}

std::vector<ShardUnit> TrainerConfig::units() const {
  constexpr std::int64_t kBytes = sizeof(float);
  std::vector<ShardUnit> units = partition.units;
  for (const FlatParameter& flat : partition.flats) {
    ShardUnit& unit = units[flat.unit];
    const std::int64_t whole = flat.part * partition.ranks;
    const std::int64_t held = flat.is_sharded ? flat.part : whole;
    unit.bytes_per_rank += held * kBytes;
    unit.gathered_bytes += flat.is_sharded ? whole * size_of(flat.gather_type) : 0;
    if (!flat.trainable) continue;
    unit.bytes_per_rank +=
        held * (size_of(flat.reduction_type) + std::ssize(optimizer->state_names()) * kBytes);
    if (options.accumulation_steps > 1)
      unit.bytes_per_rank += (accumulates_locally(flat) ? whole : held) * kBytes;
  }
  for (const Weight& weight : partition.weights) {
    if (weight.is_buffer()) units[weight.unit].bytes_per_rank += weight.size * size_of(weight.type);
  }
  std::erase_if(units, [](const ShardUnit& unit) { return unit.parameters.empty(); });
  return units;
}

}  // namespace kbay::detail

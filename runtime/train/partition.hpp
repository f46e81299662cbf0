// How a model's weights are assigned to units and sharded across ranks.
#pragma once

#include <kbay/sharding.hpp>

#include "train/trace.hpp"

namespace kbay::detail {

/// Consecutive elements of a weight, in row-major order.
struct ShardRange {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

struct Weight {
  std::string name;
  nn::Parameter parameter;
  bool trainable;
  std::int64_t size;
  int unit = 0;
  int flat = -1;            ///< index into Partition::flats; -1 for a buffer, which is replicated
  std::int64_t offset = 0;  ///< in elements, within the flat
  ShardRange own{};         ///< the elements in this rank's shard
  DType type = DType::f32;

  [[nodiscard]] bool is_buffer() const { return flat < 0; }
};

/// A flat buffer of weights, like FSDP's FlatParameter, padded so that all ranks have equal shards.
/// A unit's frozen weights have a separate flat, so they take no space in the gradient reduction.
struct FlatParameter {
  int unit = 0;
  bool trainable = false;
  bool is_sharded = false;
  bool is_gathered_twice = false;
  DType gather_type = DType::f32;
  DType reduction_type = DType::f32;
  std::vector<int> members{};
  std::int64_t part = 0;  ///< the number of elements per rank
};

struct Partition {
  Partition() = default;
  Partition(const nn::Module& model, const ShardingOptions& options, DType precision, int own_rank,
            int all_ranks);

  [[nodiscard]] bool is_sharded(const Weight& weight) const {
    return !weight.is_buffer() && flats[weight.flat].is_sharded;
  }

  // These add ops to a graph. `values` has an entry for each weight of the model.

  /// All-gathers the full flat from the ranks' shards.
  [[nodiscard]] Value gather(const FlatParameter& flat, const std::vector<Value>& values,
                             DType type) const;
  /// Reduce-scatters unsharded values, and returns this rank's shard. An empty Value counts as
  /// zeros.
  [[nodiscard]] Value reduce(const FlatParameter& flat, const std::vector<Value>& values,
                             DType type) const;
  [[nodiscard]] static Value whole_in(const Value& flat, const Weight& weight);
  [[nodiscard]] Value piece_in(const Value& part, const Weight& weight) const;

  int rank = 0;
  int ranks = 1;
  std::vector<Weight> weights;  ///< in the order of the model's parameters
  std::vector<ShardUnit> units;
  std::vector<FlatParameter> flats;
  Precisions precisions;
};

void require_training_type(std::string_view name, DType type);

}  // namespace kbay::detail

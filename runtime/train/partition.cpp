#include "train/partition.hpp"

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"
#include "train/wrap.hpp"

namespace kbay::detail {
namespace {

constexpr std::int64_t kAlignment = 16;  // elements, so that gathered weights suit vector loads

/// Builds the operand list of a collective, filling any gaps with zeros.
class Operands {
 public:
  explicit Operands(DType type) : type_(type) {}

  void put(std::int64_t place, const Value& value) {
    if (!Access::graph(value)) return;
    graph_ = Access::graph(value);
    if (element_count(value.shape()) == 0) return;
    fill_to(place);
    parts_.push_back(cast(value, type_));
    end_ += element_count(value.shape());
  }

  const Values& fill_to(std::int64_t place) {
    if (place > end_) parts_.push_back(broadcast(literal(graph_, 0.0, type_), {place - end_}));
    end_ = place;
    return parts_;
  }

 private:
  DType type_;
  std::shared_ptr<GraphData> graph_;
  Values parts_;
  std::int64_t end_ = 0;
};

}  // namespace

void require_training_type(std::string_view name, DType type) {
  if (type != DType::f32 && !is_half(type))
    refuse("the ", name, " has to be f32, f16 or bf16, and is ", type);
}

Partition::Partition(const nn::Module& model, const ShardingOptions& options, DType precision,
                     int own_rank, int all_ranks)
    : rank(own_rank), ranks(all_ranks) {
  for (const auto& [name, parameter] : model.parameters())
    weights.push_back({name, parameter, parameter.trainable(), element_count(parameter.shape())});
  wrap_modules(model, options, precision, *this);

  std::map<std::pair<int, bool>, int> flat_of;
  std::vector<std::int64_t> lengths;
  for (int index = 0; index < std::ssize(weights); ++index) {
    Weight& weight = weights[index];
    ShardUnit& unit = units[weight.unit];
    unit.parameters.push_back(weight.name);
    unit.elements += weight.size;
    if (is_buffer(weight.parameter)) {
      weight.type = unit.settings.buffer_type;
      continue;
    }
    const auto [entry, added] =
        flat_of.emplace(std::pair(weight.unit, weight.trainable), flats.size());
    if (added) {
      const DType gathered = unit.settings.parameter_type.value_or(DType::f32);
      flats.push_back({.unit = weight.unit,
                       .trainable = weight.trainable,
                       .is_sharded = ranks > 1 && unit.settings.strategy != ShardStrategy::none,
                       .is_gathered_twice = unit.settings.strategy == ShardStrategy::full,
                       .gather_type = gathered,
                       .reduction_type = unit.settings.reduction_type.value_or(gathered)});
      lengths.push_back(0);
    }
    weight.flat = entry->second;
    weight.offset = round_up(lengths[weight.flat], kAlignment);
    lengths[weight.flat] = weight.offset + weight.size;
    flats[weight.flat].members.push_back(index);
    flats[weight.flat].part =
        round_up(std::max<std::int64_t>(lengths[weight.flat], 1), ranks * kAlignment) / ranks;
  }

  for (Weight& weight : weights) {
    if (weight.is_buffer()) continue;
    const auto edge = [&](int of_rank) {
      return std::clamp<std::int64_t>(of_rank * flats[weight.flat].part - weight.offset, 0,
                                      weight.size);
    };
    weight.own = {edge(rank), edge(rank + 1) - edge(rank)};
  }
}

Value Partition::gather(const FlatParameter& flat, const Values& values, DType type) const {
  Operands operands(type);
  for (const int member : flat.members) {
    const Weight& weight = weights[member];
    operands.put(weight.offset + weight.own.first - rank * flat.part, values[member]);
  }
  return all_gather(operands.fill_to(flat.part), ranks, &flat - flats.data());
}

Value Partition::reduce(const FlatParameter& flat, const Values& values, DType type) const {
  Operands operands(type);
  // The tag also hashes which weights have no gradient, so that ranks that disagree are detected.
  // Their zero fill would otherwise look like any other part.
  constexpr std::int64_t kPrime = 1'000'003;
  std::int64_t absent = 0;
  for (const int member : flat.members) {
    operands.put(weights[member].offset, values[member]);
    if (!is_tensor(values[member])) absent = (absent * 31 + member + 1) % kPrime;
  }
  return reduce_scatter(operands.fill_to(flat.part * ranks), ranks,
                        &flat - flats.data() + absent * kPrime);
}

Value Partition::whole_in(const Value& flat, const Weight& weight) {
  return reshape(slice(flat, 0, weight.offset, weight.offset + weight.size),
                 weight.parameter.shape());
}

Value Partition::piece_in(const Value& part, const Weight& weight) const {
  const std::int64_t start =
      weight.own.count == 0 ? 0 : weight.offset + weight.own.first - rank * flats[weight.flat].part;
  return slice(part, 0, start, start + weight.own.count);
}

}  // namespace kbay::detail

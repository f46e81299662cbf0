// Attention and its gradient, one query at a time. Masked keys never enter a result.
#include <cmath>

#include "arrays.hpp"

namespace kbay::reference {
namespace {

Wide dot(const double* a, const double* b, Index count) {
  Wide total = 0;
  for (Index i = 0; i < count; ++i) total += Wide{a[i]} * b[i];
  return total;
}

void add_multiple(Wide* to, Wide factor, const double* from, Index count) {
  for (Index i = 0; i < count; ++i) to[i] += factor * from[i];
}

void write(const Operand& output, const Row& values) {
  output.write(Reals(values.begin(), values.end()));
}

/// The operands. Queries and keys are numbered through all batches and heads.
struct Heads {
  /// `first` is the index of q among the inputs.
  Heads(const Call& given, std::size_t first)
      : call(given),
        inputs(std::span(call.inputs).subspan(first)),
        q(inputs[0].read<double>()),
        k(inputs[1].read<double>()),
        v(inputs[2].read<double>()),
        depth(inputs[0].tensor.shape[3]),
        width(inputs[2].tensor.shape[3]) {}

  /// Calls `visit(query, keys, weights)` for each query that is not fully masked.
  template <class Visit>
  void for_each_query(Visit visit) const {
    const auto has = [&](const char* name) { return call.attributes.at(name)[0] != 0; };
    const Index* shape = inputs[0].tensor.shape;
    const Index queries = shape[2];
    const Index group = shape[1] / inputs[2].tensor.shape[1];
    const Index keys = inputs[2].tensor.shape[2];
    const Reals mask = has("mask") ? inputs[3].read<double>() : Reals();
    const bool hides = has("mask") && inputs[3].tensor.dtype == KBAY_BOOL;
    const Integers lengths = has("length") ? inputs.back().read<Index>() : Integers(shape[0], keys);
    for (Index query = 0; query < shape[0] * shape[1] * queries; ++query) {
      Index end = lengths[query / queries / shape[1]];
      if (!call.is_in_range(end, keys + 1)) continue;
      if (has("causal")) end -= queries - 1 - query % queries;
      Integers seen;
      Row scores;
      for (Index place = 0; place < end; ++place) {
        const double entry = mask.empty() ? 0 : mask[query * keys + place];
        if (hides && entry == 0) continue;
        const Index key = seen.emplace_back(query / queries / group * keys + place);
        scores.push_back(dot(q.data() + query * depth, k.data() + key * depth, depth) *
                             call.reals.at("scale") +
                         (hides ? 0 : entry));
      }
      if (std::ranges::all_of(scores, [](Wide score) { return score == -HUGE_VALL; })) continue;
      take_log_softmax(scores);
      for (Wide& score : scores) score = std::exp(static_cast<double>(score));
      visit(query, seen, scores);
    }
  }

  const Call& call;
  std::span<const Operand> inputs;
  Reals q;
  Reals k;
  Reals v;
  Index depth;
  Index width;
};

}  // namespace

void attention(const Call& call) {
  const Heads in(call, 0);
  Row y(sdk::element_count(call.outputs[0].tensor));
  in.for_each_query([&](Index query, const Integers& keys, const Row& weights) {
    for (std::size_t i = 0; i < keys.size(); ++i)
      add_multiple(y.data() + query * in.width, weights[i], in.v.data() + keys[i] * in.width,
                   in.width);
  });
  write(call.outputs[0], y);
}

void attention_grad(const Call& call) {
  const Heads in(call, 1);
  const Reals all_dy = call.inputs[0].read<double>();
  Row dq(in.q.size());
  Row dk(in.k.size());
  Row dv(in.v.size());
  in.for_each_query([&](Index query, const Integers& keys, const Row& weights) {
    const double* const dy = all_dy.data() + query * in.width;
    Row slopes;
    Wide expected = 0;
    for (std::size_t i = 0; i < keys.size(); ++i)
      expected +=
          weights[i] * slopes.emplace_back(dot(dy, in.v.data() + keys[i] * in.width, in.width));
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const Wide slope = weights[i] * (slopes[i] - expected) * call.reals.at("scale");
      add_multiple(dq.data() + query * in.depth, slope, in.k.data() + keys[i] * in.depth, in.depth);
      add_multiple(dk.data() + keys[i] * in.depth, slope, in.q.data() + query * in.depth, in.depth);
      add_multiple(dv.data() + keys[i] * in.width, weights[i], dy, in.width);
    }
  });
  write(call.outputs[0], dq);
  write(call.outputs[1], dk);
  write(call.outputs[2], dv);
}

}  // namespace kbay::reference

// Helpers shared by attention and its gradient.
#pragma once

#include <cmath>
#include <ops/sequence.hpp>

#include "loops.hpp"

namespace kbay::cpu {

/// An optional [B,H,S,D] operand of attention.
struct Heads {
  int id;
  kbay_tensor tensor{};
  Load load = nullptr;

  Heads(const sdk::Graph& graph, int index, const Kernels& kernels) : id(index) {
    if (id == sdk::kAbsent) return;
    tensor = graph.tensor(id);
    load = kernels.load(tensor.dtype);
  }

  [[nodiscard]] char* at(const kbay_run& run, Index batch, Index head, Index row,
                         Index column = 0) const {
    const Index* step = tensor.strides;
    return sdk::address(run.buffers[id]) +
           (batch * step[0] + head * step[1] + row * step[2] + column * step[3]) *
               sdk::size_of(tensor.dtype);
  }
};

/// Whether a boolean mask hides a key from a query.
inline bool hides(const Heads& mask, const kbay_run& run, Index batch, Index head, Index query,
                  Index key) {
  return mask.tensor.dtype == KBAY_BOOL && *mask.at(run, batch, head, query, key) == 0;
}

inline bool are_finite(const float* values, Index count) {
  return std::all_of(values, values + count, [](float value) { return std::isfinite(value); });
}

/// The number of valid keys, from the optional `length` input. An out-of-range length reports a
/// fault and counts as 0.
inline Index keys_in_use(const Heads& length, const kbay_run& run, Index batch, Index keys) {
  if (length.id == sdk::kAbsent) return keys;
  const Index given = *reinterpret_cast<const Index*>(length.at(run, batch, 0, 0));
  if (given >= 0 && given <= keys) return given;
  report_bad_index(run);
  return 0;
}

}  // namespace kbay::cpu

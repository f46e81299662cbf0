// cpu/sort: argsort, which also implements sort and topk. Elements are mapped to unsigned keys with
// the same order.
#include <bit>
#include <cmath>
#include <numeric>
#include <ops/sequence.hpp>

#include "engines.hpp"
#include "loops.hpp"

namespace kbay::cpu {
namespace {

struct Item {
  std::uint64_t key;
  Index place;

  auto operator<=>(const Item&) const = default;
};

/// -0 and +0 get the same key, and NaN gets the largest.
template <class T>
std::uint64_t key_of(T value) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_integral_v<T>) {
    return static_cast<Bits>(value) ^ kSign;
  } else {
    const auto bits = std::bit_cast<Bits>(value + T{0});
    return std::isnan(value) ? Bits(-1)
                             : ((bits & kSign) != 0 ? static_cast<Bits>(~bits) : bits | kSign);
  }
}

/// A stable sort by the lowest `bytes` bytes of the keys. Returns the buffer that holds the result.
Item* radix_sort(Item* items, Item* spare, Index count, Index bytes) {
  for (Index shift = 0; shift < 8 * bytes; shift += 8) {
    const auto digit = [&](const Item& item) { return item.key >> shift & 0xff; };
    Index starts[256] = {};
    for (const Item& item : std::span(items, count)) ++starts[digit(item)];
    if (starts[digit(items[0])] == count) continue;
    std::exclusive_scan(std::begin(starts), std::end(starts), starts, Index{0});
    for (const Item& item : std::span(items, count)) spare[starts[digit(item)]++] = item;
    std::swap(items, spare);
  }
  return items;
}

class Sort : public sdk::Kernel {
 public:
  explicit Sort(const kbay_step& step) : Sort(sdk::Graph(*step.graph), *step.target) {}

  [[nodiscard]] Index workspace_bytes() const override {
    return lines_.workers() * 2 * along_.size * Index{sizeof(Item)};
  }

  void run(const kbay_run& run) const override {
    lines_.run([&](Index first, Index last, int worker) {
      Item* const items = sdk::address<Item>(run.workspace) + 2 * along_.size * worker;
      for (Index line = first; line < last; ++line) {
        const char* const from =
            sdk::address(run.buffers[input_]) + offset_at(outer_, line, 0) * element_;
        if (lane_ == KBAY_F32) read<float>(items, from);
        if (lane_ == KBAY_F64) read<double>(items, from);
        if (lane_ == KBAY_I32) read<std::int32_t>(items, from);
        if (lane_ == KBAY_I64) read<std::int64_t>(items, from);
        const Item* const ordered = first_in_order(items);
        Index* const to = sdk::address<Index>(run.buffers[output_]) + offset_at(outer_, line, 1);
        for (Index i = 0; i < count_; ++i) to[i * along_.strides[1]] = ordered[i].place;
      }
    });
  }

 private:
  Sort(const sdk::Graph& graph, const kbay_target& target)
      : input_(graph.node(0).inputs[0]),
        output_(graph.node(0).outputs[0]),
        axis_(sdk::attribute(graph.node(0), "axis")[0]),
        count_(graph.output(0).shape[axis_]),
        element_(sdk::size_of(graph.input(0).dtype)),
        lane_(compute_dtype_of(graph.input(0).dtype)),
        flip_(sdk::attribute(graph.node(0), "descending")[0] != 0 ? ~std::uint64_t{0} : 0),
        load_(kernels_for(target).load(graph.input(0).dtype)),
        along_{graph.input(0).shape[axis_],
               {graph.input(0).strides[axis_], graph.output(0).strides[axis_]}},
        outer_(sdk::loops_across(graph, axis_)),
        lines_(iterations(outer_), 32 * along_.size, *target.host) {}

  template <class T>
  void read(Item* items, const char* from) const {
    constexpr Index kTile = 512;
    T lanes[kTile];
    for (Index done = 0; done < along_.size; done += kTile) {
      const Index count = std::min(kTile, along_.size - done);
      load_(lanes, count, from + done * along_.strides[0] * element_,
            {1, count, 0, along_.strides[0]});
      for (Index i = 0; i < count; ++i) items[done + i] = {key_of(lanes[i]) ^ flip_, done + i};
    }
  }

  /// Sorts at least the first `count_` items, and returns them. The buffer must hold twice the row.
  const Item* first_in_order(Item* items) const {
    constexpr Index kShortestRadixSort = 64;
    const Index size = along_.size;
    if (16 * count_ < size) {
      std::partial_sort(items, items + count_, items + size);
    } else if (size < kShortestRadixSort) {
      std::sort(items, items + size);
    } else {
      return radix_sort(items, items + size, size, sdk::size_of(lane_));
    }
    return items;
  }

  int input_;
  int output_;
  Index axis_;
  Index count_;
  Index element_;
  kbay_dtype lane_;
  std::uint64_t flip_;
  Load load_;
  Loop along_;  // the sorted axis; like outer_, it has input and result strides
  std::vector<Loop> outer_;
  WorkPartition lines_;
};

void propose(const sdk::Proposal& proposal) {
  if (!sdk::is_argsort(proposal.graph, 0)) return proposal.decline("it runs argsort");
  proposal.offer_nodes({0});
}

}  // namespace

const sdk::Engine kSort{"sort", propose, sdk::build<Sort>};

}  // namespace kbay::cpu

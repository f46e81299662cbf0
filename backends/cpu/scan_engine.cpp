// cpu/scan: cumsum, with the running totals in f64 or i64.
#include <ops/sequence.hpp>

#include "engines.hpp"
#include "loops.hpp"

namespace kbay::cpu {
namespace {

class Scan : public sdk::Kernel {
 public:
  explicit Scan(const kbay_step& step) : host_(*step.target->host) {
    const sdk::Graph graph(*step.graph);
    const Kernels& kernels = kernels_for(*step.target);
    const kbay_tensor& x = graph.input(0);
    const Index axis = sdk::attribute(graph.node(0), "axis")[0];
    const kbay_dtype total = sdk::is_float(x.dtype) ? KBAY_F64 : KBAY_I64;
    ids_ = {graph.node(0).inputs[0], graph.node(0).outputs[0]};
    element_ = sdk::size_of(x.dtype);
    is_float_ = total == KBAY_F64;
    load_ = kernels.load(x.dtype);
    store_ = kernels.store(x.dtype);
    widen_ = kernels.cast(compute_dtype_of(x.dtype), total);
    narrow_ = kernels.cast(total, x.dtype);
    add_ = kernels.map("add", total);
    along_ = {x.shape[axis], {x.strides[axis], graph.output(0).strides[axis]}};
    outer_ = sdk::loops_across(graph, axis);
    // If the lines are short or another axis has a smaller stride, vectorize across the lines.
    if (!outer_.empty() && outer_.back().size >= kFewestLines &&
        (along_.size <= kShortLine ||
         std::abs(outer_.back().strides[1]) < std::abs(along_.strides[1]))) {
      across_ = outer_.back();
      outer_.pop_back();
    }
  }

  void run(const kbay_run& run) const override {
    const Index strips = ceil_div(across_.size, kTile);
    WorkPartition(iterations(outer_) * strips, 4 * along_.size * std::min(across_.size, kTile),
                  host_)
        .run([&](Index first, Index last, int) {
          for (Index unit = first; unit < last; ++unit) {
            const Index line = unit % strips * kTile;
            const auto start = [&](int side) {
              return sdk::address(run.buffers[ids_[side]]) +
                     (offset_at(outer_, unit / strips, side) + line * across_.strides[side]) *
                         element_;
            };
            if (across_.size > 1 && has_adjacent_lines()) {
              const Index lines = std::min(kTile, across_.size - line);
              is_float_ ? scan_lines<double>(start(1), start(0), lines)
                        : scan_lines<std::uint64_t>(start(1), start(0), lines);
            } else if (across_.size > 1) {
              scan_strip(start(1), start(0), std::min(kTile, across_.size - line));
            } else {
              is_float_ ? scan_line<double>(start(1), start(0))
                        : scan_line<std::uint64_t>(start(1), start(0));
            }
          }
        });
  }

 private:
  static constexpr Index kTile = 512;
  static constexpr Index kFewestLines = 8;
  static constexpr Index kShortLine = 24;

  void read(void* totals, const char* from, Index count, Index stride) const {
    double lanes[kTile];
    load_(lanes, count, from, {1, count, 0, stride});
    widen_(totals, lanes, lanes, lanes, count);
  }

  void write(char* to, const void* totals, Index count, Index stride) const {
    double lanes[kTile];
    narrow_(lanes, totals, totals, totals, count);
    store_(to, lanes, count, {1, count, 0, stride});
  }

  template <class Total>
  void scan_line(char* to, const char* from) const {
    Total values[kTile];
    Total total = 0;
    for (Index done = 0; done < along_.size; done += kTile) {
      const Index count = std::min(kTile, along_.size - done);
      read(values, from + done * along_.strides[0] * element_, count, along_.strides[0]);
      for (Index i = 0; i < count; ++i) values[i] = total += values[i];
      write(to + done * along_.strides[1] * element_, values, count, along_.strides[1]);
    }
  }

  [[nodiscard]] bool has_adjacent_lines() const {
    const auto is_dense = [&](int side) {
      return along_.strides[side] == 1 && across_.strides[side] == along_.size;
    };
    return along_.size > 0 && along_.size <= kShortLine && is_dense(0) && is_dense(1);
  }

  /// Short lines that follow each other in memory are read and written together.
  template <class Total>
  void scan_lines(char* to, const char* from, Index lines) const {
    Total values[kTile];
    const Index length = along_.size;
    for (Index done = 0, count = 0; done < lines * length; done += count) {
      count = std::min(kTile / length * length, lines * length - done);
      read(values, from + done * element_, count, 1);
      for (Index start = 0; start < count; start += length) {
        Total total = 0;
        for (Index i = start; i < start + length; ++i) values[i] = total += values[i];
      }
      write(to + done * element_, values, count, 1);
    }
  }

  void scan_strip(char* to, const char* from, Index count) const {
    double values[kTile];
    double totals[kTile] = {};
    for (Index place = 0; place < along_.size; ++place) {
      read(values, from + place * along_.strides[0] * element_, count, across_.strides[0]);
      add_(totals, totals, values, values, count);
      write(to + place * along_.strides[1] * element_, totals, count, across_.strides[1]);
    }
  }

  const kbay_host& host_;
  std::array<int, 2> ids_{};  // the input and the result, as in the loops' strides
  Index element_ = 0;
  bool is_float_ = false;
  Load load_ = nullptr;
  Store store_ = nullptr;
  Map widen_ = nullptr;
  Map narrow_ = nullptr;
  Map add_ = nullptr;
  Loop along_;
  Loop across_{1, {0, 0}};
  std::vector<Loop> outer_;
};

void propose(const sdk::Proposal& proposal) {
  if (!sdk::is_cumsum(proposal.graph, 0)) return proposal.decline("it runs cumsum");
  proposal.offer_nodes({0}, KBAY_NOTE_IN_PLACE);
}

}  // namespace

const sdk::Engine kScan{"scan", propose, sdk::build<Scan>};

}  // namespace kbay::cpu

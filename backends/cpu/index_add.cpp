// index_add. One thread adds all slices for an index, in order and in f64, so it is deterministic.
#include <numeric>

#include "slices.hpp"

namespace kbay::cpu {
namespace {

constexpr Index kTile = Program::kTile;

class IndexAdd : public sdk::Kernel {
 public:
  IndexAdd(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host)
      : host_(host),
        at_(graph, kernels, host),
        widen_(kernels.cast(compute_dtype_of(graph.output(0).dtype), KBAY_F64)),
        narrow_(kernels.cast(KBAY_F64, graph.output(0).dtype)),
        fold_(kernels.fold(Reduction::sum, compute_dtype_of(graph.output(0).dtype))),
        is_dense_(at_.limit / 16 <= at_.slices.size),
        keeps_totals_(is_dense_ && at_.row.size == 1),
        lines_(iterations(at_.outer), 4 * (at_.slices.size + at_.limit), host) {}

  [[nodiscard]] Index workspace_bytes() const override {
    const Index words = keeps_totals_ ? lines_.workers() * totals_pitch()
                                      : 2 * at_.slices.size + (is_dense_ ? at_.limit + 1 : 0);
    return std::max(at_.copy.value().workspace_bytes(), 8 * words);
  }

  void run(const kbay_run& run) const override {
    at_.copy_operand(run);
    if (keeps_totals_) {
      lines_.run([&](Index first, Index last, int worker) {
        for (Index outer = first; outer < last; ++outer)
          add_elements(run, outer, sdk::address<double>(run.workspace) + worker * totals_pitch());
      });
      return;
    }
    const std::span<const Pick> picks = sorted_picks(run);
    const Index count = std::ssize(picks);
    WorkPartition(iterations(at_.outer) * count, 8 * at_.row.size, host_)
        .run([&](Index first, Index last, int) {
          for (Index unit = first; unit < last; ++unit) {
            const auto own = picks.begin() + unit % count;
            if (own != picks.begin() && own[-1].first == own->first) continue;
            const auto differs = [&](const Pick& pick) { return pick.first != own->first; };
            add_rows(run, unit / count, {own, std::find_if(own, picks.end(), differs)});
          }
        });
  }

 private:
  using Pick = std::pair<Index, Index>;  // {destination index, source slice}

  [[nodiscard]] Index totals_pitch() const { return round_up(at_.limit, kCacheLine); }

  /// Calls `body(index, slice)` for those of a range of slices whose index is valid.
  template <class Body>
  void each_index(const kbay_run& run, Index first, Index last, Body body) const {
    const Index* const list = at_.indices(run);
    const Index step = at_.slices.strides[2];
    const auto limit = static_cast<std::uint64_t>(at_.limit);
    for (Index slice = first; slice < last; ++slice) {
      const Index index = list[slice * step];
      static_cast<std::uint64_t>(index) < limit ? body(index, slice) : report_bad_index(run);
    }
  }

  /// For slices of one element: keeps a total for every index.
  void add_elements(const kbay_run& run, Index outer, double* totals) const {
    double lanes[kTile];
    double terms[kTile];
    const auto block = [&](std::size_t side, Index first, Index size) {
      return Block{1, std::min(kTile, size - first), 0, at_.slices.strides[side]};
    };
    const auto read = [&](double* to, std::size_t side, Index first, Index size) {
      const Block part = block(side, first, size);
      at_.load(lanes, part.cols, at_.start(run, side, outer, first), part);
      widen_(to, lanes, lanes, lanes, part.cols);
      return part.cols;
    };
    for (Index first = 0; first < at_.limit; first += kTile)
      read(totals + first, 1, first, at_.limit);
    for (Index first = 0; first < at_.slices.size; first += kTile)
      each_index(run, first, first + read(terms, 0, first, at_.slices.size),
                 [&](Index index, Index slice) { totals[index] += terms[slice - first]; });
    for (Index first = 0; first < at_.limit; first += kTile) {
      const Block part = block(1, first, at_.limit);
      narrow_(lanes, totals + first, totals + first, totals + first, part.cols);
      at_.store(at_.start(run, 1, outer, first), lanes, part.cols, part);
    }
  }

  [[nodiscard]] std::span<const Pick> sorted_picks(const kbay_run& run) const {
    const Index slices = at_.slices.size;
    auto* const picks = sdk::address<Pick>(run.workspace);
    if (!is_dense_) {
      Pick* end = picks;
      each_index(run, 0, slices, [&](Index index, Index slice) { *end++ = {index, slice}; });
      std::sort(picks, end);
      return {picks, end};
    }
    // A counting sort.
    const std::span starts(sdk::address<Index>(run.workspace) + 2 * slices, at_.limit + 1);
    std::ranges::fill(starts, 0);
    each_index(run, 0, slices, [&](Index index, Index) { ++starts[index + 1]; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    each_index(run, 0, slices,
               [&](Index index, Index slice) { picks[starts[index]++] = {index, slice}; });
    return {picks, picks + starts.back()};
  }

  void add_rows(const kbay_run& run, Index outer, std::span<const Pick> picks) const {
    double lanes[kTile];
    double totals[kTile];
    const Loop& row = at_.row;
    char* const corners[] = {at_.start(run, 0, outer, 0), at_.start(run, 1, outer, 0)};
    for (Index done = 0; done < row.size; done += kTile) {
      const Index count = std::min(kTile, row.size - done);
      const auto take = [&](std::size_t side, Index place) {
        char* const first =
            corners[side] +
            (place * at_.slices.strides[side] + done * row.strides[side]) * at_.element;
        at_.load(lanes, count, first, {1, count, 0, row.strides[side]});
        return first;
      };
      char* const to = take(1, picks[0].first);
      widen_(totals, lanes, lanes, lanes, count);
      for (const Pick& pick : picks) {
        take(0, pick.second);
        fold_(totals, lanes, {1, count, 0, 1});
      }
      narrow_(lanes, totals, totals, totals, count);
      at_.store(to, lanes, count, {1, count, 0, row.strides[1]});
    }
  }

  const kbay_host& host_;
  Slices at_;
  Map widen_;
  Map narrow_;
  Fold fold_;
  bool is_dense_;  // there are enough indices to pay for work on every destination
  bool keeps_totals_;
  WorkPartition lines_;
};

}  // namespace

std::unique_ptr<sdk::Kernel> build_index_add(const kbay_step& step) {
  return std::make_unique<IndexAdd>(sdk::Graph(*step.graph), kernels_for(*step.target),
                                    *step.target->host);
}

}  // namespace kbay::cpu

// index_add. One thread adds all slices for an index, in order, so it is deterministic.
#include <numeric>
#include <utility>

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
        add_rows_(kernels.add_rows(graph.output(0).dtype)),
        is_dense_(at_.limit / 16 <= at_.slices.size),
        keeps_totals_(is_dense_ && at_.row.size == 1),
        lines_(iterations(at_.outer), 4 * (at_.slices.size + at_.limit), host) {}

  [[nodiscard]] Index workspace_bytes() const override {
    const Index words = keeps_totals_ ? lines_.workers() * totals_pitch()
                                      : 2 * at_.slices.size + (is_dense_ ? at_.limit : 0) + 2;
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
    const Groups groups = grouped(run);
    // A piece of a long row is a task for all indices, whose rows may share cache lines.
    const Index pieces = ceil_div(at_.row.size, kTile);
    WorkPartition(iterations(at_.outer) * pieces * groups.count,
                  4 * std::min(at_.row.size, kTile) + 32, host_)
        .run([&](Index first, Index last, int) {
          for (Index unit = first; unit < last;) {
            const Index piece = unit / groups.count;
            const Index group = unit - piece * groups.count;
            const Index end = std::min(groups.count, group + last - unit);
            add_piece(run, groups, piece / pieces, piece % pieces * kTile, group, end);
            unit += end - group;
          }
        });
  }

 private:
  /// The slices, sorted by their indices, and where those of each distinct index start.
  struct Groups {
    const Index* slices;
    const Index* starts;
    Index count;
  };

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

  [[nodiscard]] Index index_of(const kbay_run& run, Index slice) const {
    return at_.indices(run)[slice * at_.slices.strides[2]];
  }

  [[nodiscard]] Groups grouped(const kbay_run& run) const {
    const Index size = at_.slices.size;
    auto* const slices = sdk::address<Index>(run.workspace);
    Index* const starts = slices + size;
    Index valid = 0;
    bool is_sorted = true;
    each_index(run, 0, size, [&, before = Index{0}](Index index, Index slice) mutable {
      slices[valid++] = slice;
      is_sorted = is_sorted && std::exchange(before, index) <= index;
    });
    if (!is_sorted && is_dense_) {
      // A counting sort.
      const std::span places(starts + size + 1, at_.limit + 1);
      std::ranges::fill(places, 0);
      each_index(run, 0, size, [&](Index index, Index) { ++places[index + 1]; });
      std::partial_sum(places.begin(), places.end(), places.begin());
      each_index(run, 0, size, [&](Index index, Index slice) { slices[places[index]++] = slice; });
    } else if (!is_sorted) {
      std::ranges::sort(slices, slices + valid, std::less(),
                        [&](Index slice) { return std::pair(index_of(run, slice), slice); });
    }
    Index count = 0;
    for (Index i = 0, before = -1; i < valid; ++i) {
      const Index index = index_of(run, slices[i]);
      starts[count] = i;
      count += std::exchange(before, index) != index ? 1 : 0;
    }
    starts[count] = valid;
    return {slices, starts, count};
  }

  void add_piece(const kbay_run& run, const Groups& groups, Index outer, Index done, Index first,
                 Index last) const {
    constexpr Index kLongestSum = 64;  // in the compute dtype
    const Index* const along = at_.row.strides.data();
    const Index* const across = at_.slices.strides.data();
    char* const results = at_.start(run, 1, outer, 0) + done * along[1] * at_.element;
    RowSum sum{nullptr,
               along[1],
               at_.start(run, 0, outer, 0) + done * along[0] * at_.element,
               along[0],
               nullptr,
               across[0],
               0,
               std::min(kTile, at_.row.size - done)};
    for (Index group = first; group < last; ++group) {
      sum.rows = groups.slices + groups.starts[group];
      sum.row_count = groups.starts[group + 1] - groups.starts[group];
      sum.to = results + index_of(run, *sum.rows) * across[1] * at_.element;
      sum.row_count <= kLongestSum ? add_rows_(sum) : add_in_f64(sum);
    }
  }

  void add_in_f64(const RowSum& sum) const {
    double lanes[kTile];
    double totals[kTile];
    const Index count = sum.length;
    at_.load(lanes, count, sum.to, {1, count, 0, sum.to_stride});
    widen_(totals, lanes, lanes, lanes, count);
    for (const Index row : std::span(sum.rows, sum.row_count)) {
      at_.load(lanes, count,
               static_cast<const char*>(sum.from) + row * sum.row_stride * at_.element,
               {1, count, 0, sum.from_stride});
      fold_(totals, lanes, count, {1, count, 0, 1});
    }
    narrow_(lanes, totals, totals, totals, count);
    at_.store(sum.to, lanes, count, {1, count, 0, sum.to_stride});
  }

  const kbay_host& host_;
  Slices at_;
  Map widen_;
  Map narrow_;
  Fold fold_;
  AddRows add_rows_;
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

// cpu/index: index_select, index_copy and index_add.
#include <cstring>
#include <ops/sequence.hpp>

#include "engines.hpp"
#include "tiled_loop.hpp"

namespace kbay::cpu {
namespace {

std::uintptr_t address(const char* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

class Indexing : public sdk::Kernel {
 public:
  explicit Indexing(const kbay_step& step) : host_(*step.target->host) {
    const sdk::Graph graph(*step.graph);
    const Kernels& kernels = kernels_for(*step.target);
    const kbay_node& node = graph.node(0);
    const kbay_tensor& result = graph.output(0);
    const bool selects = graph.op(0) == "index_select";
    const kbay_tensor& from = graph.input(0, selects ? 0 : 2);
    const Index axis = sdk::attribute(node, "axis")[0];
    ids_ = {node.inputs[0], node.inputs[1], node.inputs[selects ? 0 : 2], node.outputs[0]};
    element_ = sdk::size_of(result.dtype);
    load_ = kernels.load(result.dtype);
    store_ = kernels.store(result.dtype);
    if (graph.op(0) == "index_add") {
      fold_ = kernels.fold(Reduction::sum, compute_dtype_of(result.dtype));
      narrow_ = kernels.cast(KBAY_F64, result.dtype);
    }
    limit_ = graph.input(0).shape[axis];
    slices_ = {graph.input(0, 1).shape[0],
               {from.strides[axis], result.strides[axis], graph.input(0, 1).strides[0]}};

    std::vector<Loop> whole;
    for (int other = 0; other < result.rank; ++other) {
      whole.push_back(
          {result.shape[other], {graph.input(0).strides[other], result.strides[other]}});
      if (other != axis)
        outer_.push_back({result.shape[other], {from.strides[other], result.strides[other]}});
    }
    if (!selects)
      copy_.emplace(Program(result.dtype, kernels), whole, std::nullopt, kernels, host_);
    outer_ = merged(outer_);
    if (!outer_.empty()) {
      row_ = outer_.back();
      outer_.pop_back();
    }
    is_verbatim_ = result.dtype != KBAY_BOOL &&
                   (row_.size == 1 || (row_.strides[0] == 1 && row_.strides[1] == 1));
    if (selects && is_verbatim_ && row_.size * element_ >= 8 * kCacheLine &&
        exceeds_l3(2 * sdk::element_count(result) * element_)) {
      stream_ = kernels.streaming_store(KBAY_I32);
      finish_streaming_ = kernels.finish_streaming;
    }
  }

  [[nodiscard]] Index workspace_bytes() const override {
    return std::max(copy_ ? copy_->workspace_bytes() : 0,
                    fold_ == nullptr ? 0 : slices_.size * Index{sizeof(Pick)});
  }

  void run(const kbay_run& run) const override {
    char* const bases[] = {sdk::address(run.buffers[ids_.x]),
                           sdk::address(run.buffers[ids_.result])};
    if (copy_ && bases[0] != bases[1]) copy_->run(bases, sdk::address(run.workspace));

    if (fold_ != nullptr) return add_slices(run);
    // In index_copy, one thread copies all slices of a row, so the last duplicate index wins.
    const Index run_length = copy_ ? slices_.size : 1;
    const Index units = iterations(outer_) * (copy_ ? 1 : slices_.size);
    WorkPartition(units, 4 * run_length * row_.size, host_).run([&](Index first, Index last, int) {
      if (outer_.empty() && row_.size == 1 && is_verbatim_)
        return move_elements(run, first * run_length, last * run_length);
      for (Index i = first * run_length; i < last * run_length; ++i)
        move(run, i / slices_.size, i % slices_.size);
      if (stream_ != nullptr) finish_streaming_();
    });
  }

 private:
  using Pick = std::pair<Index, Index>;  // {destination index, source slice}

  // index_add. One thread adds all slices for an index, in order and in f64, so it is
  // deterministic.
  void add_slices(const kbay_run& run) const {
    auto* const picks = sdk::address<Pick>(run.workspace);
    Index count = 0;
    for (Index slice = 0; slice < slices_.size; ++slice) {
      const Index index = indices(run)[slice * slices_.strides[2]];
      index < 0 || index >= limit_ ? report_bad_index(run) : void(picks[count++] = {index, slice});
    }
    std::sort(picks, picks + count);
    WorkPartition(iterations(outer_) * count, 8 * row_.size, host_)
        .run([&](Index first, Index last, int) {
          for (Index unit = first; unit < last; ++unit) {
            const Pick* const own = picks + unit % count;
            if (own != picks && own[-1].first == own->first) continue;
            const Pick* end = own;
            while (end != picks + count && end->first == own->first) ++end;
            add(run, unit / count, {own, end});
          }
        });
  }

  void add(const kbay_run& run, Index outer, std::span<const Pick> picks) const {
    double lanes[Program::kTile];
    double totals[Program::kTile];
    for (Index done = 0; done < row_.size; done += Program::kTile) {
      const Index count = std::min(Program::kTile, row_.size - done);
      const auto take = [&](int id, std::size_t side, Index place) {
        char* const first =
            start(run, id, outer, side, place) + done * row_.strides[side] * element_;
        load_(lanes, count, first, {1, count, 0, row_.strides[side]});
        fold_(totals, lanes, {1, count, 0, 1});
        return first;
      };
      std::fill_n(totals, count, 0.0);
      char* const to = take(ids_.result, 1, picks[0].first);
      for (const Pick& pick : picks) take(ids_.from, 0, pick.second);
      narrow_(lanes, totals, totals, totals, count);
      store_(to, lanes, count, {1, count, 0, row_.strides[1]});
    }
  }

  [[nodiscard]] char* start(const kbay_run& run, int id, Index outer, std::size_t side,
                            Index place) const {
    return sdk::address(run.buffers[id]) +
           (offset_at(outer_, outer, side) + place * slices_.strides[side]) * element_;
  }

  [[nodiscard]] const Index* indices(const kbay_run& run) const {
    return sdk::address<Index>(run.buffers[ids_.index]);
  }

  // Copies a row with non-temporal stores, and prefetches the next, which the hardware cannot
  // predict.
  void stream_row(char* to, const char* from, const char* next) const {
    constexpr Index kPiece = 1024;
    const Index bytes = row_.size * element_;
    for (Index done = 0; done < bytes; done += kPiece) {
      const Index words = std::min(kPiece, bytes - done) / 4;
      for (Index offset = 0; offset < 4 * words; offset += kCacheLine)
        prefetch(address(next) + done + offset);
      stream_(to + done, from + done, words, {1, words, 0, 1});
    }
  }

  /// The fast path for slices of one element, to which gather and scatter are lowered.
  void move_elements(const kbay_run& run, Index first, Index last) const {
    const auto move_as = [&]<class Bits>(Bits) {
      const auto* const from = sdk::address<const Bits>(run.buffers[ids_.from]);
      auto* const to = sdk::address<Bits>(run.buffers[ids_.result]);
      const Index* const list = indices(run);
      const auto [from_step, to_step, list_step] =
          std::array{slices_.strides[0], slices_.strides[1], slices_.strides[2]};
      const auto limit = static_cast<std::uint64_t>(limit_);
      const bool selects = !copy_;
      for (Index i = first; i < last; ++i) {
        const Index index = list[i * list_step];
        if (static_cast<std::uint64_t>(index) < limit) {
          to[(selects ? i : index) * to_step] = from[(selects ? index : i) * from_step];
        } else {
          report_bad_index(run);
          if (selects) to[i * to_step] = from[0];
        }
      }
    };
    if (element_ <= 2) return element_ == 1 ? move_as(std::uint8_t{}) : move_as(std::uint16_t{});
    element_ == 4 ? move_as(std::uint32_t{}) : move_as(std::uint64_t{});
  }

  void move(const kbay_run& run, Index outer, Index slice) const {
    Index index = indices(run)[slice * slices_.strides[2]];
    if (index < 0 || index >= limit_) {
      report_bad_index(run);
      if (copy_) return;
      index = 0;
    }
    const char* from = start(run, ids_.from, outer, 0, copy_ ? slice : index);
    char* to = start(run, ids_.result, outer, 1, copy_ ? index : slice);
    if (stream_ != nullptr && (address(from) | address(to) | row_.size * element_) % 4 == 0) {
      const Index next = indices(run)[std::min(slice + 1, slices_.size - 1) * slices_.strides[2]];
      return stream_row(to, from,
                        start(run, ids_.from, outer, 0, std::clamp<Index>(next, 0, limit_ - 1)));
    }
    if (is_verbatim_) {
      std::memcpy(to, from, row_.size * element_);
      return;
    }
    Index lanes[Program::kTile];
    for (Index done = 0; done < row_.size; done += Program::kTile) {
      const Index count = std::min(Program::kTile, row_.size - done);
      load_(lanes, count, from + done * row_.strides[0] * element_, {1, count, 0, row_.strides[0]});
      store_(to + done * row_.strides[1] * element_, lanes, count, {1, count, 0, row_.strides[1]});
    }
  }

  const kbay_host& host_;
  struct {
    int x;
    int index;
    int from;
    int result;
  } ids_{};
  Index element_ = 0;
  Index limit_ = 0;
  Load load_ = nullptr;
  Store store_ = nullptr;
  Fold fold_ = nullptr;  // set only for index_add
  Map narrow_ = nullptr;
  // These loops have the strides of the source, the result and the index, in that order.
  Loop slices_;
  std::vector<Loop> outer_;
  Loop row_{1, {0, 0}};
  bool is_verbatim_ = false;
  Store stream_ = nullptr;  // non-temporal 32-bit stores, for a large index_select
  void (*finish_streaming_)() = nullptr;
  std::optional<TiledLoop> copy_;  // copies x to the result; empty for index_select
};

}  // namespace

const sdk::Engine kIndex{"index",
                         [](const sdk::Proposal& proposal) { sdk::offer_indexing(proposal); },
                         sdk::build<Indexing>};

}  // namespace kbay::cpu

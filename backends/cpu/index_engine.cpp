// cpu/index: index_select and index_copy, and through their own files index_add and
// weighted_select.
#include <cstring>
#include <ops/sequence.hpp>

#include "engines.hpp"
#include "slices.hpp"

namespace kbay::cpu {
namespace {

std::uintptr_t address(const char* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

class Indexing : public sdk::Kernel {
 public:
  explicit Indexing(const kbay_step& step)
      : Indexing(sdk::Graph(*step.graph), kernels_for(*step.target), *step.target->host) {}

  [[nodiscard]] Index workspace_bytes() const override {
    return at_.copy ? at_.copy->workspace_bytes() : 0;
  }

  void run(const kbay_run& run) const override {
    at_.copy_operand(run);
    // In index_copy, one thread copies all slices of a row, so the last duplicate index wins.
    if (has_many_lines_) return select_in_lines(run);
    const Index count = at_.slices.size;
    const Index run_length = at_.copy ? count : 1;
    const Index units = iterations(at_.outer) * (at_.copy ? 1 : count);
    WorkPartition(units, 4 * run_length * at_.row.size, host_)
        .run([&](Index first, Index last, int) {
          for (Index i = first * run_length; i < last * run_length;) {
            const Index slice = i % count;
            const Part part{at_.start(run, 0, i / count, 0), at_.start(run, 1, i / count, 0), slice,
                            std::min(count, slice + last * run_length - i)};
            at_.row.size == 1 && is_verbatim_ ? move_elements(run, part) : move_rows(run, part);
            i += part.last - part.first;
          }
          if (stream_ != nullptr) finish_streaming_();
        });
  }

 private:
  static constexpr Index kLines = 16;

  /// A range of the slices, at one iteration of the outer loops.
  struct Part {
    const char* from;
    char* to;
    Index first;
    Index last;
  };

  Indexing(const sdk::Graph& graph, const Kernels& kernels, const kbay_host& host)
      : host_(host),
        at_(graph, kernels, host),
        is_verbatim_(graph.output(0).dtype != KBAY_BOOL &&
                     (at_.row.size == 1 || (at_.row.strides[0] == 1 && at_.row.strides[1] == 1))),
        has_many_lines_(!at_.copy && is_verbatim_ && at_.row.size == 1 && !at_.outer.empty() &&
                        at_.outer.back().size >= kLines && at_.slices.strides[0] == 1 &&
                        at_.slices.strides[1] == 1 &&
                        std::max(at_.limit, at_.slices.size) * at_.element * kLines <=
                            l1_bytes() / 4),
        copy_rows_(kernels.copy_rows) {
    if (!at_.copy && is_verbatim_ && at_.row.size * at_.element >= 8 * kCacheLine &&
        exceeds_l3(2 * sdk::element_count(graph.output(0)) * at_.element)) {
      stream_ = kernels.streaming_store(KBAY_I32);
      finish_streaming_ = kernels.finish_streaming;
    }
  }

  // Copies a row with non-temporal stores, and prefetches the next, which the hardware cannot
  // predict.
  void stream_row(char* to, const char* from, const char* next) const {
    constexpr Index kPiece = 1024;
    const Index bytes = at_.row.size * at_.element;
    for (Index done = 0; done < bytes; done += kPiece) {
      const Index words = std::min(kPiece, bytes - done) / 4;
      for (Index offset = 0; offset < 4 * words; offset += kCacheLine)
        prefetch(address(next) + done + offset);
      stream_(to + done, from + done, words, {1, words, 0, 1});
    }
  }

  /// Reads each index once for several lines. Consecutive indices, as in padding, are one copy.
  void select_in_lines(const kbay_run& run) const {
    const Loop& lines = at_.outer.back();
    const Index groups = ceil_div(lines.size, kLines);
    const Index bytes = at_.element;
    const auto index_at = [&](Index slice) {
      return at_.indices(run)[slice * at_.slices.strides[2]];
    };
    WorkPartition(iterations(at_.outer) / lines.size * groups, 4 * kLines * at_.slices.size, host_)
        .run([&](Index first, Index last, int) {
          for (Index unit = first; unit < last; ++unit) {
            const Index line = unit % groups * kLines;
            const char* const from = at_.start(run, 0, unit / groups * lines.size + line, 0);
            char* const to = at_.start(run, 1, unit / groups * lines.size + line, 0);
            for (Index slice = 0, length = 1; slice < at_.slices.size; slice += length) {
              Index index = index_at(slice);
              if (index < 0 || index >= at_.limit) {
                report_bad_index(run);
                index = 0;
              }
              const Index most = std::min(at_.slices.size - slice, at_.limit - index);
              for (length = 1; length < most && index_at(slice + length) == index + length;)
                ++length;
              copy_rows_(to + slice * bytes, lines.strides[1] * bytes, from + index * bytes,
                         {std::min(kLines, lines.size - line), length * bytes,
                          lines.strides[0] * bytes, 1});
            }
          }
        });
  }

  /// The fast path for slices of one element, to which gather and scatter are lowered.
  void move_elements(const kbay_run& run, const Part& part) const {
    const auto move_as = [&]<class Bits>(Bits) {
      const auto* const from = reinterpret_cast<const Bits*>(part.from);
      auto* const to = reinterpret_cast<Bits*>(part.to);
      const Index* const list = at_.indices(run);
      const auto [from_step, to_step, list_step] =
          std::array{at_.slices.strides[0], at_.slices.strides[1], at_.slices.strides[2]};
      const auto limit = static_cast<std::uint64_t>(at_.limit);
      const bool selects = !at_.copy;
      Index i = part.first;
      if (selects && from_step == 1 && to_step == 1 && list_step == 1) {
#pragma GCC unroll 4
        for (const Index last = part.last; i < last; ++i) {
          if (static_cast<std::uint64_t>(list[i]) >= limit) break;
          to[i] = from[list[i]];
        }
      }
      for (const Index last = part.last; i < last; ++i) {
        const Index index = list[i * list_step];
        if (static_cast<std::uint64_t>(index) < limit) {
          to[(selects ? i : index) * to_step] = from[(selects ? index : i) * from_step];
        } else {
          report_bad_index(run);
          if (selects) to[i * to_step] = from[0];
        }
      }
    };
    const Index bytes = at_.element;
    if (bytes <= 2) return bytes == 1 ? move_as(std::uint8_t{}) : move_as(std::uint16_t{});
    bytes == 4 ? move_as(std::uint32_t{}) : move_as(std::uint64_t{});
  }

  void move_rows(const kbay_run& run, const Part& part) const {
    const Index* const steps = at_.slices.strides.data();
    const Index bytes = at_.row.size * at_.element;
    for (Index slice = part.first; slice < part.last; ++slice) {
      Index index = at_.indices(run)[slice * steps[2]];
      if (index < 0 || index >= at_.limit) {
        report_bad_index(run);
        if (at_.copy) continue;
        index = 0;
      }
      const char* const from = part.from + (at_.copy ? slice : index) * steps[0] * at_.element;
      char* const to = part.to + (at_.copy ? index : slice) * steps[1] * at_.element;
      if (stream_ != nullptr && (address(from) | address(to) | bytes) % 4 == 0) {
        const Index next = at_.indices(run)[std::min(slice + 1, at_.slices.size - 1) * steps[2]];
        stream_row(to, from,
                   part.from + std::clamp<Index>(next, 0, at_.limit - 1) * steps[0] * at_.element);
      } else if (is_verbatim_) {
        std::memcpy(to, from, bytes);
      } else {
        move_strided(to, from);
      }
    }
  }

  void move_strided(char* to, const char* from) const {
    const Index* const steps = at_.row.strides.data();
    Index lanes[Program::kTile];
    for (Index done = 0; done < at_.row.size; done += Program::kTile) {
      const Index count = std::min(Program::kTile, at_.row.size - done);
      at_.load(lanes, count, from + done * steps[0] * at_.element, {1, count, 0, steps[0]});
      at_.store(to + done * steps[1] * at_.element, lanes, count, {1, count, 0, steps[1]});
    }
  }

  const kbay_host& host_;
  Slices at_;
  bool is_verbatim_;
  bool has_many_lines_;
  Load copy_rows_;
  Store stream_ = nullptr;  // non-temporal 32-bit stores, for a large index_select
  void (*finish_streaming_)() = nullptr;
};

std::unique_ptr<sdk::Kernel> build(const kbay_step& step) {
  if (sdk::Graph(*step.graph).op(0) == "index_add") return build_index_add(step);
  if (sdk::Graph(*step.graph).op(0) == "weighted_select") return build_weighted_select(step);
  return std::make_unique<Indexing>(step);
}

void propose(const sdk::Proposal& proposal) {
  if (proposal.graph.matches(0, {"weighted_select"}, {"axis"}))
    return propose_weighted_select(proposal);
  sdk::offer_indexing(proposal);
}

}  // namespace

const sdk::Engine kIndex{"index", propose, build};

}  // namespace kbay::cpu

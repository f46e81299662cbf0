// The engine mpi/collectives, and the extension "ranks/1" through which ranks join a job.
#include <cstring>
#include <kbay/half.hpp>
#include <ops/collectives.hpp>

#include "world.hpp"

namespace kbay::mpi {
namespace {

using collectives::Segment;

/// Sums in rank order in the wider type, and rounds once.
template <class T, class Wide>
void add_up(char* to, const std::vector<const char*>& terms, std::int64_t count) {
  constexpr std::int64_t kTile = 1024;
  Wide sums[kTile];
  for (std::int64_t first = 0; first < count; first += kTile) {
    const std::int64_t size = std::min(kTile, count - first);
    std::fill_n(sums, size, Wide{0});
    for (const char* term : terms) {
      const T* const from = reinterpret_cast<const T*>(term) + first;
      for (std::int64_t i = 0; i < size; ++i) sums[i] += static_cast<Wide>(from[i]);
    }
    std::transform(sums, sums + size, reinterpret_cast<T*>(to) + first,
                   [](Wide sum) { return T(sum); });
  }
}

class Kernel : public sdk::Kernel {
 public:
  explicit Kernel(const kbay_step& step)
      : work_(step, Round::kLongestMessage / sdk::size_of(sdk::Graph(*step.graph).output(0).dtype)),
        slot_bytes_(std::min(Round::kLongestMessage, work_.part * work_.element)) {}

  [[nodiscard]] std::int64_t workspace_bytes() const override {
    return work_.gathers ? 0 : (job_.ranks - 1) * slot_bytes_;
  }

  void run(const kbay_run& run) const override {
    Round round(Round::Kind::collective);
    work_.gathers ? gather(run, round) : reduce(run, round);
    round.finish();
  }

 private:
  void gather(const kbay_run& run, Round& round) const {
    for (const Segment& own : work_.segments)
      std::memcpy(work_.result(run, job_.rank * work_.part + own.place), work_.source(run, own),
                  own.count * work_.element);
    round.swap_parts(work_.result(run, 0), work_.part * work_.element);
  }

  // Post all sends first, so that each rank can receive its part at its own pace.
  void reduce(const kbay_run& run, Round& round) const {
    constexpr decltype(&add_up<float, float>) kAdders[] = {
        add_up<double, double>, add_up<float, float>, add_up<Float16, float>,
        add_up<BFloat16, float>};
    for (const Segment& segment : work_.segments) {
      if (segment.owner != job_.rank)
        round.send(segment.owner, work_.source(run, segment), segment.count * work_.element);
    }
    std::vector<const char*> terms(job_.ranks);
    for (const Segment& segment : work_.segments) {
      if (segment.owner != job_.rank) continue;
      for (int other = 0; other < job_.ranks; ++other) {
        if (other == job_.rank) continue;
        char* const slot =
            sdk::address(run.workspace) + (other - (other > job_.rank ? 1 : 0)) * slot_bytes_;
        round.receive(other, slot, segment.count * work_.element);
        terms[other] = slot;
      }
      terms[job_.rank] = work_.source(run, segment);
      round.wait_for_arrivals();
      kAdders[work_.dtype - KBAY_F64](work_.result(run, segment.place), terms, segment.count);
    }
  }

  const kbay_job& job_ = *joined();
  collectives::Collective work_;
  std::int64_t slot_bytes_;
};

constexpr sdk::Engine kCollectives{"collectives",
                                   [](const sdk::Proposal& proposal) {
                                     collectives::propose(proposal,
                                                          may_call_from_any_thread() ? 1 : 0);
                                   },
                                   sdk::build<Kernel>};

constexpr kbay_ranks_api kRanks{
    sizeof kRanks,
    [](double timeout_seconds, const kbay_job** job, kbay_error* error) {
      return sdk::guarded(error, [&] { *job = &join(timeout_seconds); });
    },
    [](const kbay_job* job, const kbay_device_info*, kbay_error* error) {
      return sdk::guarded(error, [&] {
        if (job != joined()) throw sdk::Failure(KBAY_UNAVAILABLE, "the job is not MPI's");
      });
    }};

}  // namespace
}  // namespace kbay::mpi

const kbay_plugin* kbay_plugin_entry() {
  return kbay::sdk::plugin<kbay::mpi::kCollectives>(
      "mpi", KBAY_VERSION, "cpu", [](const char* name) -> const void* {
        return std::string_view(name) == KBAY_RANKS_EXTENSION ? &kbay::mpi::kRanks : nullptr;
      });
}

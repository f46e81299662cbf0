// Checking only a sample against the reference could miss a wrong element. So each candidate's full
// output is compared with that of the leader, the first candidate to pass, and both are checked
// against the reference where they differ most.
#include "tune/validation.hpp"

#include "base/layout.hpp"

namespace kbay::detail {
namespace {

/// For each output, an element that still holds the poison pattern and so was probably never
/// written.
std::vector<Element> still_poison(const HostTensors& outputs) {
  std::vector<Element> found;
  for (int id = 0; id < std::ssize(outputs); ++id) {
    if (!outputs[id]) continue;
    const std::int64_t size = size_of(outputs[id].dtype());
    const std::string poison(size, kPoison);
    const std::string_view bytes(static_cast<const char*>(outputs[id].data()),
                                 outputs[id].size() * size);
    std::size_t at = bytes.find(poison);
    while (at != std::string_view::npos && at % size != 0) at = bytes.find(poison, at + 1);
    if (at != std::string_view::npos)
      found.push_back({id, position_of(static_cast<std::int64_t>(at) / size, outputs[id].shape())});
  }
  return found;
}

/// The checkers for one sample, created on demand: one per declared rounding (TF32, Winograd).
class SampleCheckers {
 public:
  SampleCheckers(const ScratchTensors& scratch, Sample sample, const Backend& reference)
      : scratch_(scratch), sample_(std::move(sample)), reference_(reference) {}

  void judge(Candidate& candidate, const HostTensors& outputs) {
    DeclaredRounding declared;
    for (const Step& step : candidate.plan->steps) declared.add(step.info);
    std::optional<StepChecker>& checker = checkers_[declared];
    if (!checker)
      checker.emplace(Oracle(reference_, declared), scratch_.region, sample_, scratch_.host_inputs);
    const Verdict verdict = checker->judge(outputs);
    if (!verdict.passed()) candidate.reject(Candidate::Status::faulty, verdict.comparison.reason);
  }

 private:
  const ScratchTensors& scratch_;
  Sample sample_;
  const Backend& reference_;
  std::map<DeclaredRounding, std::optional<StepChecker>> checkers_;
};

}  // namespace

void validate(const Candidates& candidates, const ScratchTensors& scratch, const Sample& sample,
              const Backend& reference) {
  SampleCheckers usual(scratch, sample, reference);
  Candidate* leader = nullptr;
  HostTensors leading;
  // Accumulated over all candidates, since a later one may have the same bug.
  std::vector<Element> fault_sources;
  const auto examine = [&](Candidate& candidate) {
    HostTensors outputs = scratch.run_guarded(*candidate.plan);
    if (sample.is_whole()) return usual.judge(candidate, outputs);
    std::ranges::copy(still_poison(outputs), std::back_inserter(fault_sources));
    if (leader != nullptr)
      std::ranges::copy(furthest_apart(scratch.region, outputs, leading),
                        std::back_inserter(fault_sources));
    if (fault_sources.empty()) {
      usual.judge(candidate, outputs);
    } else {
      Sample wider = sample;
      wider.subsample(fault_sources);
      SampleCheckers checkers(scratch, wider, reference);
      checkers.judge(candidate, outputs);
      if (leader != nullptr) checkers.judge(*leader, leading);
    }
    if (leader != nullptr || !candidate.is_running()) return;
    leader = &candidate;
    leading = std::move(outputs);
  };

  for (std::size_t next = 0; next < candidates.size();) {
    Candidate& candidate = *candidates[next++];
    candidate.attempt([&] { examine(candidate); });
    if (leader == nullptr || leader->is_running()) continue;
    // The leader was rejected. Start over, since candidates that agreed with it may have the same
    // bug.
    leader = nullptr;
    next = 0;
  }
}

}  // namespace kbay::detail

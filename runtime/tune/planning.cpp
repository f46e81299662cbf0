#include "tune/planning.hpp"

#include "base/access.hpp"
#include "base/digest.hpp"
#include "tune/stored.hpp"
#include "tune/tuner.hpp"

namespace kbay {

using namespace detail;

namespace {

class SavedPlanAdvisor : public Advisor {
 public:
  SavedPlanAdvisor(const SavedChoices& saved, Advisor* otherwise)
      : saved_(saved), otherwise_(otherwise) {}

  const Advice& advise(Planner& planner, const Region& neighbourhood, double progress) override {
    const auto [advice, added] = advice_.try_emplace(neighbourhood.key());
    if (added) advice->second = saved_choice(planner, neighbourhood);
    return !advice->second.mandatory && otherwise_ != nullptr
               ? otherwise_->advise(planner, neighbourhood, progress)
               : advice->second;
  }

  std::string first_departure;

 private:
  Advice saved_choice(Planner& planner, const Region& neighbourhood) {
    const auto found = saved_.find(digest(text_of(neighbourhood)));
    if (found != saved_.end() && planner.allows(neighbourhood, found->second))
      return {.ranking = {found->second}, .mandatory = true};
    if (!first_departure.empty()) return {};
    if (found == saved_.end()) {
      first_departure = "it has no choice for " + neighbourhood.describe(0);
    } else {
      const std::string& engine = found->second.engine;
      const std::vector<std::string> reasons = planner.engines.refusals_of(engine);
      first_departure =
          cat("its choice for ", neighbourhood.describe(0),
              " no longer holds: ", reasons.empty() ? engine + " makes no such offer" : reasons[0]);
    }
    return {};
  }

  const SavedChoices& saved_;
  Advisor* otherwise_;
  std::unordered_map<std::string, Advice> advice_;
};

}  // namespace

std::shared_ptr<PlanData> detail::make_plan(const std::shared_ptr<const BackendData>& backend,
                                            const Graph& graph, const PlanOptions& options,
                                            const SavedChoices* saved) {
  PlanOptions stricter = options;
  stricter.exact_specials |= Access::data(graph)->needs_exact_specials;
  Planner planner(backend, stricter);
  std::optional<Tuner> tuner;
  std::optional<SavedPlanAdvisor> saved_advisor;
  Advisor* advisor = nullptr;
  if (options.tune && !options.deterministic) advisor = &tuner.emplace(planner);
  if (saved != nullptr) advisor = &saved_advisor.emplace(*saved, advisor);
  std::shared_ptr<PlanData> plan = planner.plan(graph, advisor);
  if (tuner) {
    plan->origin.cache = tuner->origin.cache;
    plan->origin.races = tuner->origin.races;
  }
  if (saved_advisor) plan->origin.replanned = saved_advisor->first_departure;
  return plan;
}

Plan Backend::plan(const Graph& graph, const PlanOptions& options) const {
  return Access::make<Plan>(make_plan(data_, graph, options, nullptr));
}

}  // namespace kbay

#include "train/wrap.hpp"

#include <set>
#include <utility>

#include "base/dtype.hpp"
#include "base/message.hpp"

namespace kbay {

using namespace detail;

namespace {

constexpr int kNoUnit = -1;

class Wrapper {
 public:
  Wrapper(const ShardingOptions& options, DType precision, Partition& partition)
      : options_(options), precision_(precision), partition_(partition) {
    for (Weight& weight : partition.weights) {
      weight.unit = kNoUnit;
      tied_[identity_of(weight.parameter)].weight = &weight;
    }
  }

  void wrap(const nn::Module& model) {
    count_holders(model);
    for (const ShardingOptions::Wrapped& entry : options_.by_hand)
      require_inside(entry.module.get());
    for (const auto& module : options_.ignored) require_inside(module.get());
    visit("", model, options_.settings, false);
  }

 private:
  /// For each weight, the number of references to it within a subtree.
  using Holdings = std::map<const ParameterData*, int>;

  struct Tied {
    Weight* weight = nullptr;
    int holders = 0;  ///< references in the whole model
  };

  static Holdings own_holdings(const nn::Module& module) {
    Holdings own;
    for (const auto& [name, parameter] : module.parameters()) {
      if (name.find('.') == std::string::npos) ++own[identity_of(parameter)];
    }
    return own;
  }

  static std::string title(const std::string& name) {
    return name.empty() ? "the root" : quote(name);
  }

  void count_holders(const nn::Module& module) {
    modules_.insert(&module);
    for (const auto& [identity, count] : own_holdings(module)) tied_.at(identity).holders += count;
    for (const auto& [name, child] : module.children()) count_holders(*child);
  }

  void require_inside(const nn::Module* module) const {
    if (!modules_.contains(module)) refuse("a module to wrap or to ignore is not in the model");
  }

  /// A tied weight goes to the innermost unit that contains all modules that use it.
  [[nodiscard]] std::vector<Weight*> free_weights(const Holdings& holdings,
                                                  bool even_if_shared) const {
    std::vector<Weight*> found;
    for (const auto& [identity, count] : holdings) {
      const Tied& tied = tied_.at(identity);
      if (tied.weight->unit == kNoUnit && (even_if_shared || count == tied.holders))
        found.push_back(tied.weight);
    }
    return found;
  }

  Holdings visit(const std::string& name, const nn::Module& module, const UnitSettings& outer,
                 bool is_in_ignored) {
    const auto is_it = [&](const auto& other) { return other.get() == &module; };
    const bool is_ignored = std::ranges::any_of(options_.ignored, is_it);
    const auto by_hand =
        std::ranges::find_if(options_.by_hand, is_it, &ShardingOptions::Wrapped::module);
    const auto wrappings =
        std::ranges::count_if(options_.by_hand, is_it, &ShardingOptions::Wrapped::module);
    if (wrappings > 0 && (is_ignored || is_in_ignored))
      refuse(title(name), " is both wrapped and ignored");
    UnitSettings settings = wrappings > 0 ? by_hand->settings.value_or(outer) : outer;

    Holdings holdings = own_holdings(module);
    for (const auto& [own, child] : module.children()) {
      for (const auto& [identity, count] : visit(name.empty() ? own : cat(name, ".", own), *child,
                                                 settings, is_in_ignored || is_ignored))
        holdings[identity] += count;
    }
    // A shared module may have been visited already.
    if (is_in_ignored || partition_.precisions.contains(&module)) return holdings;

    const std::vector<Weight*> weights = free_weights(holdings, is_ignored);
    WrapCandidate candidate{name, module, 0, settings};
    for (const Weight* weight : weights)
      candidate.elements += is_buffer(weight->parameter) ? 0 : weight->size;
    const UnitSettings offered = settings;
    const bool is_chosen =
        name.empty() || (!is_ignored && options_.policy && options_.policy(candidate));
    if (!is_chosen) settings = offered;
    if (wrappings + (is_chosen ? 1 : 0) > 1)
      refuse(title(name), " is wrapped twice: by hand, and ",
             wrappings > 1  ? "by hand again"
             : name.empty() ? "as the root always is"
                            : "by the policy");

    const bool is_listed =
        options_.stays_f32 ? options_.stays_f32(candidate) : module.keeps_precision();
    if (is_ignored) settings = {.strategy = ShardStrategy::none};
    if (is_listed) settings = {settings.strategy, DType::f32, DType::f32, DType::f32};
    if (is_chosen || is_ignored || wrappings > 0) {
      add_unit(name, module, settings, weights);
    } else if (is_listed) {
      pending_.push_back({name, &module, settings, weights});
      for (Weight* weight : weights) weight->unit = kPending;
    }
    return holdings;
  }

  void add_unit(const std::string& name, const nn::Module& module, const UnitSettings& settings,
                const std::vector<Weight*>& weights) {
    for (const DType type : {settings.parameter_type.value_or(DType::f32),
                             settings.reduction_type.value_or(DType::f32), settings.buffer_type})
      require_training_type("type of a unit", type);
    partition_.precisions[&module] = settings.parameter_type.value_or(precision_);
    for (Weight* weight : weights) weight->unit = static_cast<int>(partition_.units.size());
    partition_.units.push_back({name, settings});
    settle_pending(name, settings);
  }

  /// Resolves the pending stays_f32 modules below this unit. They need their own f32 unit only if
  /// this unit uses f16 or bf16.
  void settle_pending(const std::string& name, const UnitSettings& settings) {
    const auto unit = static_cast<int>(partition_.units.size()) - 1;
    const bool is_mixed = is_half(settings.parameter_type.value_or(precision_)) ||
                          is_half(settings.reduction_type.value_or(DType::f32)) ||
                          is_half(settings.buffer_type);
    while (!pending_.empty() && (name.empty() || pending_.back().name.starts_with(name + "."))) {
      Listed listed = std::move(pending_.back());
      pending_.pop_back();
      listed.settings.strategy = settings.strategy;
      for (Weight* weight : listed.weights)
        weight->unit = is_mixed ? static_cast<int>(partition_.units.size()) : unit;
      if (!is_mixed) continue;
      partition_.precisions[listed.module] = DType::f32;
      partition_.units.push_back({listed.name, listed.settings});
    }
  }

  /// A module selected by stays_f32, pending until the enclosing unit is known.
  struct Listed {
    std::string name;
    const nn::Module* module;
    UnitSettings settings;
    std::vector<Weight*> weights;
  };
  static constexpr int kPending = -2;

  const ShardingOptions& options_;
  DType precision_;
  Partition& partition_;
  std::map<const ParameterData*, Tied> tied_;
  std::set<const nn::Module*> modules_;
  std::vector<Listed> pending_;
};

}  // namespace

void detail::wrap_modules(const nn::Module& model, const ShardingOptions& options, DType precision,
                          Partition& partition) {
  Wrapper(options, precision, partition).wrap(model);
}

WrapPolicy wrap::always() {
  return [](const WrapCandidate&) { return true; };
}

WrapPolicy wrap::by_size(std::int64_t fewest_elements) {
  return [=](const WrapCandidate& candidate) { return candidate.elements >= fewest_elements; };
}

WrapPolicy wrap::any_of(std::vector<WrapPolicy> policies) {
  return [policies = std::move(policies)](const WrapCandidate& candidate) {
    const UnitSettings offered = candidate.settings;
    return std::ranges::any_of(policies, [&](const WrapPolicy& policy) {
      candidate.settings = offered;
      return policy && policy(candidate);
    });
  };
}

}  // namespace kbay

#include "plan/engines.hpp"

#include <algorithm>
#include <set>

#include "plan/fallback.hpp"
#include "plan/filter.hpp"
#include "plan/standalone.hpp"

namespace kbay::detail {
namespace {

std::uint32_t policy_of(const BackendData& backend, const PlanOptions& options) {
  const bool selective = options.tune || options.accept || options.max_workspace_bytes ||
                         !options.engines.empty() || !options.exclude.empty() ||
                         !backend.errata.empty();
  return (options.deterministic ? KBAY_POLICY_DETERMINISTIC : 0) |
         (options.allow_tf32 ? KBAY_POLICY_ALLOW_TF32 : 0) |
         (options.allow_int8 ? KBAY_POLICY_ALLOW_INT8 : 0) |
         (selective ? KBAY_POLICY_EVERY_OFFER : 0);
}

std::string_view plugin_in(std::string_view selector) {
  return selector.substr(0, selector.find_first_of("/:"));
}

}  // namespace

/// Receives one plugin's offers. No exception may unwind through the plugin.
struct Engines::Collector {
  const Plugin& plugin;
  const Region& region;
  std::vector<std::string>& refusals;
  std::vector<Offer> offers{};
  std::exception_ptr failure{};

  void decline(const char* engine, const char* reason) noexcept {
    try {
      std::string& line = refusals.emplace_back();
      line.reserve(80);  // most engines decline, so this runs often
      line.append(plugin.status.name).append(engine == nullptr ? "" : "/");
      line.append(text_or_empty(engine)).append(": ").append(reason == nullptr ? "" : reason);
    } catch (...) {
      failure = std::current_exception();
    }
  }

  void offer(const kbay_offer& written) noexcept {
    const kbay_offer known = read_sized(written);
    try {
      Offer made = read_offer(known, plugin, region);
      for (const Offer& earlier : offers)
        made.variant +=
            earlier.nodes == made.nodes && earlier.selector() == made.selector() ? 1 : 0;
      offers.push_back(std::move(made));
    } catch (const Error& error) {
      decline(known.engine, cat("offer rejected: ", error.what()).c_str());
    } catch (...) {
      failure = std::current_exception();
    }
  }

  kbay_status collect(const kbay_target& target, const AbiGraph& graph) {
    const kbay_offers sink{
        sizeof sink, this,
        [](void* self, const kbay_offer* offer) { static_cast<Collector*>(self)->offer(*offer); },
        [](void* self, const char* engine, const char* reason) {
          static_cast<Collector*>(self)->decline(engine, reason);
        }};
    PluginError error;
    const kbay_status status = plugin.table.propose(&target, graph.get(), &sink, error.get());
    if (failure) std::rethrow_exception(failure);
    try {
      error.check(status, plugin.status.name + ": propose failed");
    } catch (const Error& problem) {
      refusals.emplace_back(problem.what());
    }
    return status;
  }
};

Engines::Engines(const BackendData& backend, const PlanOptions& options)
    : backend_(backend),
      options_(options),
      target_{sizeof target_,
              policy_of(backend, options),
              backend.device->host().table(),
              &backend.device->info(),
              options.max_workspace_bytes.value_or(INT64_MAX),
              nullptr} {
  if (target_.max_workspace_bytes < 0) refuse("the workspace ceiling is negative");
}

const Answer& Engines::ask(const Region& region, const std::string& engine) {
  std::string key = region.key() + engine;
  if (const auto known = answers_.find(key); known != answers_.end()) return known->second;
  Answer answer;

  kbay_target target = target_;
  if (!engine.empty()) {
    target.policy |= KBAY_POLICY_EVERY_OFFER;
    const std::size_t slash = engine.find('/');  // a name from a damaged file may have none
    target.engine = engine.c_str() + (slash == std::string::npos ? 0 : slash + 1);
  }
  const AbiGraph graph(region.nodes, region.abi_tensors());
  const Device::Scope scope(*backend_.device);  // a vendor's heuristics may read the current device
  for (const Plugin& plugin : backend_.plugins) {
    if (!engine.empty() && plugin_in(engine) != plugin.status.name) continue;
    // Skip excluded plugins, because propose can have side effects: oneDNN enables AMX
    // process-wide.
    if (std::ranges::count(options_.exclude, plugin.status.name) > 0) {
      answer.refusals.push_back(plugin.status.name + ": it is excluded");
      continue;
    }
    Collector collector{plugin, region, answer.refusals};
    ran_out_of_memory |= collector.collect(target, graph) == KBAY_OUT_OF_MEMORY;
    for (Offer& offer : collector.offers) {
      for (const std::string& selector : options_.engines) {
        if (selects(selector, offer.name(), offer.knobs)) offer.priority = Priority::named;
      }
      offer.saving = -offer.seconds;
      for (const int node : offer.nodes)
        offer.saving += region.ideal_seconds(node, *target_.device);
      const std::string reason = rejection_reason(offer, region, backend_, options_);
      if (!reason.empty()) answer.refusals.push_back(cat(offer.selector(), ": ", reason));
      (reason.empty() ? answer.offers : answer.filtered).push_back(std::move(offer));
    }
  }
  if (backend_.fallback && (engine.empty() || plugin_in(engine) == "fallback")) {
    Offer& offer = answer.offers.emplace_back(fallback_offer(backend_, region));
    offer.saving = -offer.seconds;
  }
  std::stable_sort(answer.offers.begin(), answer.offers.end(), is_better);
  if (backend_.device->host().logs(LogLevel::debug)) log(region, answer);
  return answers_.emplace(std::move(key), std::move(answer)).first->second;
}

void Engines::log(const Region& region, const Answer& answer) const {
  const Device& device = *backend_.device;
  std::vector<std::string> lines = answer.refusals;
  for (const Offer& offer : answer.offers) {
    lines.push_back(cat(
        offer.selector(), ": offers ", offer.nodes.size(), " op(s) in ", offer.seconds, " s: ",
        command_for("bench", region.subset(offer.nodes), backend_, options_, offer.selector())));
  }
  lines.push_back("to see this again: KBAY_LOG=debug " +
                  command_for("bench", region, backend_, options_, ""));
  device.host().log(LogLevel::debug, cat(region.describe(0), "\n  ", join(lines, "\n  ")));
}

const Offer* Engines::find(const Region& neighbourhood, const Choice& choice) {
  if (!neighbourhood.is_closed(choice.nodes)) return nullptr;
  for (const Offer& offer : ask(neighbourhood.subset(choice.nodes), choice.engine).offers) {
    if (offer.nodes.size() == choice.nodes.size() && offer.name() == choice.engine &&
        offer.knobs == choice.knobs && offer.variant == choice.variant)
      return &offer;
  }
  return nullptr;
}

std::vector<std::string> Engines::refusals_of(std::string_view selector) const {
  std::set<std::string> found;
  for (const auto& [key, answer] : answers_) {
    for (const std::string& refusal : answer.refusals) {
      if (selects(selector.substr(0, selector.find(':')), refusal.substr(0, refusal.find(':')), ""))
        found.insert(refusal);
    }
  }
  return {found.begin(), found.end()};
}

std::shared_ptr<const Kernel> Engines::build(const Offer& offer, const Region& step) {
  std::shared_ptr<const Kernel>& cached =
      kernels_[cat(offer.name(), '\0', offer.knobs, '\0', step.key())];
  if (cached) return cached;
  if (is_fallback(offer)) return cached = build_fallback(backend_, step);

  auto kernel = std::make_unique<Kernel>(
      Kernel{backend_.device, offer.plugin->table, offer.name(), nullptr, offer.workspace_bytes});
  const Device& device = *backend_.device;
  const AbiGraph graph(step.nodes, step.abi_tensors());
  const kbay_step request{sizeof request, &target_,     offer.engine.c_str(), offer.knobs.c_str(),
                          graph.get(),    device.raw(), device.native()};
  const Device::Scope scope(device);
  PluginError error;
  error.check(kernel->table.build(&request, &kernel->handle, &kernel->workspace_bytes, error.get()),
              kernel->name);
  kernel->workspace_bytes = std::max<std::int64_t>(kernel->workspace_bytes, 0);
  const std::shared_ptr<const Kernel> built(kernel.release(), [](const Kernel* owned) {
    const std::unique_ptr<const Kernel> deleted(owned);
    try {
      const Device::Scope current(*owned->device);
      owned->table.destroy(owned->handle);
    } catch (const Error& problem) {
      owned->device->report_on_release(problem);
    }
  });
  if (built->workspace_bytes > target_.max_workspace_bytes) {
    fail(ErrorCode::unsupported, built->name, ": it needs ", describe_bytes(built->workspace_bytes),
         " of workspace, which is over the ceiling");
  }
  return cached = built;
}

}  // namespace kbay::detail

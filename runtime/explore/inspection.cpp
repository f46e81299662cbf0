#include "explore/inspection.hpp"

#include <bit>

#include "base/access.hpp"
#include "explore/cost.hpp"
#include "plan/plan_data.hpp"

namespace kbay::detail {
namespace {

/// Calls `ask(api, request, error)` if the step's plugin has the extension "inspect/1".
template <class Ask>
void inspect(const Step& step, const BackendData& backend, Ask ask) {
  const kbay_target target{sizeof target,
                           step.info.tf32 ? unsigned{KBAY_POLICY_ALLOW_TF32} : 0U,
                           backend.device->host().table(),
                           &backend.device->info(),
                           INT64_MAX,
                           nullptr};
  const AbiGraph graph(step.region.nodes, step.region.abi_tensors());
  for (const Plugin& plugin : backend.plugins) {
    if (!plugin.inspect_api || !step.info.engine.starts_with(plugin.status.name + "/")) continue;
    const kbay_step request{sizeof request,
                            &target,
                            step.info.engine.c_str() + plugin.status.name.size() + 1,
                            step.info.knobs.c_str(),
                            graph.get(),
                            nullptr,
                            nullptr};
    PluginError error;
    error.check(ask(*plugin.inspect_api, request, error.get()), step.info.engine);
  }
}

std::int64_t launches_of(const Step& step, const BackendData& backend) {
  std::vector<kbay_buffer> places;
  for (const Operand& operand : step.operands)
    places.push_back({std::bit_cast<void*>(std::intptr_t{operand.storage} + 1), operand.offset});
  std::int64_t launches = 1;
  inspect(step, backend,
          [&](const kbay_inspect_api& api, const kbay_step& request, kbay_error* error) {
            return api.count_launches == nullptr
                       ? KBAY_OK
                       : api.count_launches(&request, places.data(), &launches, error);
          });
  return launches;
}

}  // namespace

Listings listings_of(const Step& step, const BackendData& backend) {
  Listings listings;
  const kbay_listings sink{
      sizeof sink, &listings,
      [](void* held, const char* language, const char* bytes, std::int64_t count) noexcept {
        static_cast<Listings*>(held)->emplace_back(text_or_empty(language),
                                                   std::string(bytes, count));
      }};
  inspect(step, backend,
          [&](const kbay_inspect_api& api, const kbay_step& request, kbay_error* error) {
            return api.inspect(&request, &sink, error);
          });
  return listings;
}

PlanEstimate estimate_of(const Plan& plan) {
  const PlanData& data = *Access::data(plan);
  const kbay_device_info& device = data.device->info();
  PlanEstimate estimate;
  for (const Step& step : data.steps) {
    const Work work = work_of(step);
    estimate.launches += launches_of(step, *data.backend);
    estimate.bytes += work.bytes;
    estimate.least_seconds +=
        std::max(work.flops / device.flops_per_second, work.bytes / device.bytes_per_second);
  }
  return estimate;
}

}  // namespace kbay::detail

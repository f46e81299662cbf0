#include "plan/derived.hpp"

#include <mutex>

#include "base/access.hpp"
#include "base/key.hpp"
#include "plan/execution.hpp"

namespace kbay::detail {

std::shared_ptr<DerivedConstant> find_derived(const DerivedInput& derived,
                                              std::span<const Tensor> inputs) {
  std::string key = derived.recipe->key;
  for (const int source : derived.sources) {
    const TensorData& data = *Access::data(inputs[source]);
    append_key(key, reinterpret_cast<std::uintptr_t>(data.packed.get()));
    append_key(key, data.buffer.offset);
  }
  const auto is_expired = [](const auto& pointer) { return pointer.expired(); };
  const TensorData& owner = *Access::data(inputs[derived.sources[0]]);
  const std::scoped_lock lock(owner.packed->mutex);
  auto& entries = owner.packed->derived;
  if (!entries.contains(key) && !owner.only_packed) {
    // Drop stale entries, which would otherwise accumulate as other sources are replaced or plans
    // are destroyed.
    std::erase_if(entries, [&](const auto& entry) {
      return std::ranges::any_of(entry.second->sources, is_expired) ||
             std::ranges::all_of(entry.second->users, is_expired);
    });
  }
  if (!entries.contains(key)) {
    const auto made = std::make_shared<DerivedConstant>();
    for (const int source : derived.sources)
      made->sources.emplace_back(Access::data(inputs[source])->packed);
    entries.emplace(key, made);
  }
  const std::shared_ptr<DerivedConstant>& entry = entries.at(key);
  std::erase_if(entry->users,
                [&](const auto& user) { return user.expired() || user.lock() == derived.recipe; });
  entry->users.emplace_back(derived.recipe);
  return entry;
}

Tensor compute_derived(const PlanData& plan, const DerivedInput& derived,
                       std::span<const Tensor> inputs) {
  std::vector<Tensor> sources;
  for (const int source : derived.sources) {
    if (Access::data(sources.emplace_back(inputs[source]))->only_packed)
      refuse_unpacked(plan.inputs[source]);
  }
  const auto recipe = Access::make<Plan>(derived.recipe->plan);
  const std::vector<Tensor> results = recipe.make_outputs(sources);
  Context context(recipe);
  recipe.run(context, sources, results);
  context.synchronize();
  for (const Tensor& source : sources) data_of(source).evict_mapping();
  return results[0];
}

}  // namespace kbay::detail

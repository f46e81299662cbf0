#include <set>

#include "base/layout.hpp"
#include "plan/plan_data.hpp"

namespace kbay::detail {
namespace {

/// Best fit among the gaps, and growth at the top.
class Arena {
 public:
  std::int64_t take(std::int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove_gap(offset);
      if (size > bytes) add_gap(offset + bytes, size - bytes);
      return offset;
    }
    const std::int64_t offset = top_;
    if (__builtin_add_overflow(offset, bytes, &top_)) {
      fail(ErrorCode::out_of_memory, "the plan needs more workspace than any memory can hold");
    }
    peak_ = std::max(peak_, top_);
    return offset;
  }

  void give_back(std::int64_t offset, std::int64_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += remove_gap(offset + bytes);
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      --before;
      if (before->first + before->second == offset) {
        offset = before->first;
        bytes += remove_gap(offset);
      }
    }
    if (offset + bytes == top_) {
      top_ = offset;
    } else {
      add_gap(offset, bytes);
    }
  }

  [[nodiscard]] std::int64_t peak() const { return peak_; }

 private:
  void add_gap(std::int64_t offset, std::int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  std::int64_t remove_gap(std::int64_t offset) {
    const std::int64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<std::int64_t, std::int64_t> by_offset_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
  std::int64_t top_ = 0;
  std::int64_t peak_ = 0;
};

}  // namespace

void lay_out_memory(PlanData& plan, const std::vector<int>& running_until) {
  const auto bytes_of = [&](StorageId id) {
    return round_up(plan.storages[id].bytes, kMaxAlignment);
  };
  std::vector<int> last_use(plan.storages.size(), kNone);
  std::vector<std::vector<StorageId>> born(plan.steps.size());
  for (std::size_t now = 0; now < plan.steps.size(); ++now) {
    const auto use = [&](StorageId id) {
      if (id == kNone || bytes_of(id) == 0) return;
      if (last_use[id] == kNone) born[now].push_back(id);
      last_use[id] = std::max(last_use[id], running_until[now]);
    };
    for (const Operand& operand : plan.steps[now].operands) use(operand.storage);
    use(plan.steps[now].scratch);
  }

  Arena arena;
  std::vector<std::vector<StorageId>> dying(plan.steps.size());
  plan.workspace_offsets.assign(plan.storages.size(), 0);
  for (std::size_t now = 0; now < plan.steps.size(); ++now) {
    // The longest-lived go lowest, so that the others leave one gap and not several.
    std::stable_sort(born[now].begin(), born[now].end(),
                     [&](StorageId a, StorageId b) { return last_use[a] > last_use[b]; });
    for (const StorageId id : born[now]) {
      plan.workspace_offsets[id] = arena.take(bytes_of(id));
      dying[last_use[id]].push_back(id);
    }
    for (const StorageId id : dying[now]) arena.give_back(plan.workspace_offsets[id], bytes_of(id));
  }
  plan.workspace_bytes = arena.peak();
}

}  // namespace kbay::detail

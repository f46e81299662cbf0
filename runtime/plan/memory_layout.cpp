#include <set>

#include "base/layout.hpp"
#include "plan/plan_data.hpp"

namespace kbay::detail {
namespace {

/// A best-fit allocator of offsets, which grows at the top when no gap fits.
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

struct Block {
  StorageId storage;
  std::int64_t bytes;
  int first;  ///< live from step `first` to step `last`
  int last;
  std::int64_t offset = 0;
};

/// The temporaries with their live ranges, sorted by first use.
std::vector<Block> blocks_of(const PlanData& plan, const std::vector<int>& running_until) {
  std::vector<Block> blocks;
  std::vector<int> places(plan.storages.size(), kNone);
  for (int now = 0; now < std::ssize(plan.steps); ++now) {
    const auto use = [&](StorageId id) {
      if (id == kNone || plan.storages[id].kind != Storage::Kind::temporary ||
          plan.storages[id].bytes == 0)
        return;
      if (places[id] == kNone) {
        places[id] = static_cast<int>(blocks.size());
        blocks.push_back({id, round_up(plan.storages[id].bytes, kMaxAlignment), now, now});
      }
      blocks[places[id]].last = std::max(blocks[places[id]].last, running_until[now]);
    };
    for (const Operand& operand : plan.steps[now].operands) use(operand.storage);
    use(plan.steps[now].scratch);
  }
  // Among blocks with the same first step, place the longest-lived lowest, so that freeing the
  // others leaves one contiguous gap.
  std::ranges::stable_sort(blocks, {},
                           [](const Block& block) { return std::pair(block.first, -block.last); });
  return blocks;
}

struct Extents {
  std::int64_t peak = 0;
  std::int64_t most_alive = 0;  ///< the most bytes live at once: a lower bound for any layout
};

Extents place_by_first_use(std::vector<Block>& blocks) {
  Arena arena;
  std::multimap<int, const Block*> alive;
  std::int64_t bytes = 0;
  std::int64_t most = 0;
  for (Block& block : blocks) {
    for (; !alive.empty() && alive.begin()->first < block.first; alive.erase(alive.begin())) {
      const Block& dead = *alive.begin()->second;
      arena.give_back(dead.offset, dead.bytes);
      bytes -= dead.bytes;
    }
    block.offset = arena.take(block.bytes);
    alive.emplace(block.last, &block);
    most = std::max(most, bytes += block.bytes);
  }
  return {arena.peak(), most};
}

/// Places each block at the lowest offset that is free for its whole live range. This packs more
/// tightly but takes quadratic time. Gives up once the peak reaches `to_beat`.
std::int64_t place_largest_first(std::vector<Block>& blocks, std::int64_t to_beat) {
  std::ranges::stable_sort(blocks, std::greater(), &Block::bytes);
  std::vector<Block> placed;  // sorted by offset
  std::int64_t peak = 0;
  for (Block& block : blocks) {
    block.offset = 0;
    for (const Block& other : placed) {
      if (other.offset - block.offset >= block.bytes) break;
      if (other.first <= block.last && block.first <= other.last)
        block.offset = std::max(block.offset, other.offset + other.bytes);
    }
    if (block.bytes >= to_beat - block.offset) return to_beat;
    placed.insert(std::ranges::upper_bound(placed, block.offset, {}, &Block::offset), block);
    peak = std::max(peak, block.offset + block.bytes);
  }
  return peak;
}

}  // namespace

void lay_out_memory(PlanData& plan, const std::vector<int>& running_until) {
  constexpr std::size_t kMostToSearch = 8192;  // keeps planning linear
  constexpr std::int64_t kWasteWorthSearching = std::int64_t{64} << 10;
  std::vector<Block> blocks = blocks_of(plan, running_until);
  const auto [peak, most_alive] = place_by_first_use(blocks);
  plan.workspace_bytes = peak;
  if (peak - most_alive > kWasteWorthSearching && blocks.size() <= kMostToSearch) {
    std::vector<Block> tighter = blocks;
    plan.workspace_bytes = place_largest_first(tighter, peak);
    if (plan.workspace_bytes < peak) blocks = std::move(tighter);
  }
  plan.workspace_offsets.assign(plan.storages.size(), 0);
  for (const Block& block : blocks) plan.workspace_offsets[block.storage] = block.offset;
}

}  // namespace kbay::detail

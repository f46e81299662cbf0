#include "plan/batching.hpp"

#include <algorithm>

namespace kbay::detail {
namespace {

constexpr std::size_t kMostMembers = 256;
// Batching keeps its members' results in memory at the same time.
constexpr std::int64_t kLargestTemporary = 1 << 20;

using Members = std::vector<int>;  // places among the original steps

bool may_batch(const Step& step, const Offer& offer, const WorkGraph& graph) {
  for (std::size_t i = 0; i < step.operands.size(); ++i) {
    const Operand& operand = step.operands[i];
    if (operand.pack != kNone || (step.region.tensors[i].escapes &&
                                  graph.storages[operand.storage].bytes > kLargestTemporary))
      return false;
  }
  return offer.has(KBAY_NOTE_BATCHES) && step.info.lane == 0;
}

/// Sorts consecutive steps into levels, each of which depends only on earlier ones, and then groups
/// the like steps of each level.
void group(const std::vector<Step>& steps, int first, int end, std::vector<Members>& groups) {
  struct Levels {
    int after_write = 0;
    int after_any = 0;
  };
  std::unordered_map<StorageId, Levels> storages;
  std::vector<std::vector<Members>> levels;
  std::map<std::pair<int, std::string>, std::size_t> open;
  for (int index = first; index < end; ++index) {
    const Step& step = steps[index];
    const auto for_each_use = [&](auto visit) {
      for (std::size_t i = 0; i < step.operands.size(); ++i) {
        if (step.operands[i].storage != kNone)
          visit(storages[step.operands[i].storage], step.region.tensors[i].escapes);
      }
    };
    int level = 0;
    for_each_use([&](const Levels& past, bool writes) {
      level = std::max(level, writes ? past.after_any : past.after_write);
    });
    for_each_use([&](Levels& past, bool writes) {
      past.after_any = std::max(past.after_any, level + 1);
      if (writes) past.after_write = level + 1;
    });
    if (level == std::ssize(levels)) levels.emplace_back();
    std::vector<Members>& peers = levels[level];
    const std::string kind =
        cat(step.info.engine, ":", step.info.knobs, ":", join(step.info.ops, " "));
    std::size_t& place = open.try_emplace({level, kind}, peers.size()).first->second;
    if (place < peers.size() && peers[place].size() == kMostMembers) place = peers.size();
    if (place == peers.size()) peers.emplace_back();
    peers[place].push_back(index);
  }
  for (const std::vector<Members>& level : levels)
    groups.insert(groups.end(), level.begin(), level.end());
}

void append(Step& whole, const Step& part) {
  const auto first_node = static_cast<int>(whole.region.nodes.size());
  const auto first_tensor = static_cast<ValueId>(whole.region.tensors.size());
  for (Node node : part.region.nodes) {
    for (ValueId& input : node.inputs) input += first_tensor;
    for (ValueId& output : node.outputs) output += first_tensor;
    whole.region.nodes.push_back(std::move(node));
  }
  for (RegionTensor tensor : part.region.tensors) {
    if (!tensor.is_input()) tensor.producer += first_node;
    whole.region.tensors.push_back(std::move(tensor));
  }
  whole.operands.insert(whole.operands.end(), part.operands.begin(), part.operands.end());
  whole.info.ops.insert(whole.info.ops.end(), part.info.ops.begin(), part.info.ops.end());
}

/// Returns nullopt if together they need more workspace than the options allow.
std::optional<Step> merged(const std::vector<Step>& steps, const Members& members,
                           const Offer& offer, Engines& engines, const PlanOptions& options) {
  Step whole = steps[members[0]];
  for (const int member : std::span(members).subspan(1)) append(whole, steps[member]);
  try {
    whole.kernel = engines.build(offer, whole.region);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    return std::nullopt;
  }
  whole.info.workspace_bytes = whole.kernel->workspace_bytes;
  if (options.accept && !options.accept(whole.info)) return std::nullopt;
  return whole;
}

}  // namespace

void batch_steps(PlanData& plan, WorkGraph& graph, Engines& engines,
                 const std::vector<const Offer*>& offers, const PlanOptions& options) {
  if (std::ranges::none_of(offers,
                           [](const Offer* offer) { return offer->has(KBAY_NOTE_BATCHES); }))
    return;
  std::vector<Step> steps = std::exchange(plan.steps, {});
  const auto count = static_cast<int>(steps.size());
  std::vector<Members> groups;
  for (int first = 0, end = 0; first < count; first = ++end) {
    while (end < count && may_batch(steps[end], *offers[end], graph)) ++end;
    group(steps, first, end, groups);
    if (end < count) groups.push_back({end});
  }

  std::vector<int> new_places(count);
  for (const Members& members : groups) {
    std::optional<Step> whole;
    if (members.size() > 1) whole = merged(steps, members, *offers[members[0]], engines, options);
    if (whole) {
      const std::int64_t bytes = whole->info.workspace_bytes;
      whole->scratch = bytes > 0 ? graph.new_temporary({DType::u8, {bytes}}, {1}).storage : kNone;
      plan.steps.push_back(std::move(*whole));
      continue;
    }
    for (const int member : members) {
      new_places[member] = static_cast<int>(plan.steps.size());
      plan.steps.push_back(std::move(steps[member]));
    }
  }
  for (Pack& pack : plan.packs) pack.step = new_places[pack.step];
}

}  // namespace kbay::detail

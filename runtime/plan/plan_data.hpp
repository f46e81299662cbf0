#pragma once

#include "plan/engines.hpp"

namespace kbay::detail {

/// Where a step finds one of its tensors.
struct Operand {
  StorageId storage = kNone;  ///< kNone for a tensor that has no memory
  std::int64_t offset = 0;
  int pack = kNone;  ///< the packed form that the kernel reads instead
};

struct Step {
  std::shared_ptr<const Kernel> kernel;
  StepInfo info;
  Region region;
  std::vector<Operand> operands;  ///< one for each tensor of the region
  StorageId scratch = kNone;
  std::vector<int> waits{};  ///< events that lane 0 waits for before this step starts
  int choice = kNone;        ///< among the plan's
  int event = kNone;         ///< recorded after it
  bool may_fault = false;
};

/// A packed form of an input, and a step whose kernel can make it.
struct Pack {
  int input = 0;
  std::string key;  ///< all that determines its bytes, but for the input's memory
  std::int64_t bytes = 0;
  int step = 0;
  int tensor = 0;
};

struct PlanData;

/// How to compute a value from constant inputs alone.
struct Recipe {
  std::string key;  ///< all that determines the result, but for the inputs' memory
  std::shared_ptr<const PlanData> plan;
};

/// An input that the caller does not give: the plan derives it from constant inputs.
struct DerivedInput {
  Port port;
  std::shared_ptr<const Recipe> recipe;
  std::vector<int> sources;  ///< for each input of the recipe, an input of the plan
  std::vector<int> packs{};  ///< of this input, among the plan's
};

struct PlanData {
  std::shared_ptr<Device> device;
  std::shared_ptr<const BackendData> backend;
  GraphData source;  ///< as it was written
  PlanOptions options;
  PlanOrigin origin;
  std::vector<std::pair<Region, Choice>> choices;  ///< for each distinct neighbourhood
  std::vector<Port> inputs;
  std::vector<DerivedInput> derived;  ///< their storages follow those of the inputs
  std::vector<Port> outputs;
  std::vector<bool> overwritten;    ///< for each input
  std::vector<bool> read_unpacked;  ///< for each input, and then for each that is derived
  std::vector<Storage> storages;
  std::vector<Step> steps;
  std::vector<Pack> packs;
  /// The largest first, so that its original and the other packed forms never coexist in memory.
  std::vector<int> packing_order;
  std::string collectives;  ///< a line for each, which the ranks compare before a run
  Device::Handle literals;
  bool may_fault = false;
  bool capturable = true;
  bool replays = false;

  std::vector<std::int64_t> workspace_offsets;  ///< for each storage that is a temporary
  std::int64_t workspace_bytes = 0;
  int lanes = 1;
  int events = 0;
  std::vector<int> final_waits;

  /// Of an input, given or derived.
  [[nodiscard]] const Port& input_port(std::size_t index) const {
    return index < inputs.size() ? inputs[index] : derived[index - inputs.size()].port;
  }
};

/// Orders the lanes with events. Returns, for each step, the last step that may overlap with it.
std::vector<int> schedule_lanes(PlanData& plan);
/// Gives each temporary an offset in one workspace, reusing what is no longer needed.
void lay_out_memory(PlanData& plan, const std::vector<int>& running_until);

}  // namespace kbay::detail

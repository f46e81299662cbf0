#pragma once

#include "plan/engines.hpp"

namespace kbay::detail {

/// Where a step finds one of its tensors.
struct Operand {
  StorageId storage = kNone;  ///< kNone for a tensor that has no memory
  std::int64_t offset = 0;
  int pack = kNone;  ///< index of the packed form that the kernel reads instead
};

struct Step {
  std::shared_ptr<const Kernel> kernel;
  StepInfo info;
  Region region;
  std::vector<Operand> operands;  ///< one for each tensor of the region
  StorageId scratch = kNone;
  std::vector<int> waits{};  ///< events that the main stream waits for before this step
  int choice = kNone;        ///< index into PlanData::choices
  int event = kNone;         ///< the event recorded after this step
  bool may_fault = false;
};

/// A packed form of an input, and a step whose kernel can make it.
struct Pack {
  int input = 0;
  std::string key;  ///< identifies the packed bytes, given the input's data
  std::int64_t bytes = 0;
  int step = 0;
  int tensor = 0;
};

struct PlanData;

/// How to compute a value from constant inputs alone.
struct Recipe {
  std::string key;  ///< identifies the result, given the inputs' data
  std::shared_ptr<const PlanData> plan;
};

/// An input that the caller does not pass: the plan computes it from constant inputs.
struct DerivedInput {
  Port port;
  std::shared_ptr<const Recipe> recipe;
  std::vector<int> sources;  ///< the index of the plan input for each recipe input
  std::vector<int> packs{};  ///< this input's entries in PlanData::packs
};

struct PlanData {
  std::shared_ptr<Device> device;
  std::shared_ptr<const BackendData> backend;
  std::shared_ptr<const GraphData> source;  ///< the original graph, before any passes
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
  /// Largest first, so that the largest original is never in memory together with all the other
  /// packed forms.
  std::vector<int> packing_order;
  std::string collectives;  ///< one line per collective, which the ranks compare before a run
  Device::Handle literals;
  bool may_fault = false;
  bool capturable = true;
  bool replays = false;

  std::vector<std::int64_t> workspace_offsets;  ///< for each storage that is a temporary
  std::int64_t workspace_bytes = 0;
  int lanes = 1;
  int events = 0;
  std::vector<int> final_waits;

  /// `index` counts the caller's inputs first, then the derived inputs.
  [[nodiscard]] const Port& input_port(std::size_t index) const {
    return index < inputs.size() ? inputs[index] : derived[index - inputs.size()].port;
  }
};

/// Synchronizes the streams with events. Returns, for each step, the last step that may overlap
/// with it.
std::vector<int> schedule_lanes(PlanData& plan);
/// Gives each temporary an offset in one workspace, reusing what is no longer needed.
void lay_out_memory(PlanData& plan, const std::vector<int>& running_until);

}  // namespace kbay::detail

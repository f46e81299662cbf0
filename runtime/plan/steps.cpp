#include "plan/steps.hpp"

#include <algorithm>
#include <numeric>

#include "base/layout.hpp"

namespace kbay::detail {
namespace {

int add_pack(PlanData& plan, const WorkGraph& graph, const Step& step, std::size_t tensor,
             const LayoutRequest& request) {
  TensorSpec spec = step.region.tensors[tensor].spec;
  if (request.packed_rank > 0) {
    spec.shape.erase(spec.shape.begin(), spec.shape.end() - request.packed_rank);
    spec.strides.erase(spec.strides.begin(), spec.strides.end() - request.packed_rank);
  }
  const Operand& operand = step.operands[tensor];
  plan.packs.push_back({graph.storages[operand.storage].index,
                        cat(plan.device->name(), " ", request.packed_format, " ", spec,
                            spec.strides, "+", operand.offset),
                        request.packed_bytes, static_cast<int>(plan.steps.size()),
                        static_cast<int>(tensor)});
  return static_cast<int>(plan.packs.size()) - 1;
}

}  // namespace

void add_step(PlanData& plan, WorkGraph& graph, PendingStep pending,
              const std::vector<Placement>& places, std::shared_ptr<const Kernel> kernel) {
  const Offer& offer = pending.offer;
  Step step{.kernel = std::move(kernel),
            .info = std::move(pending.info),
            .region = std::move(pending.region),
            .operands = {}};
  step.operands.reserve(places.size());
  for (std::size_t i = 0; i < places.size(); ++i) {
    step.operands.push_back({places[i].storage, places[i].offset});
    if (step.region.tensors[i].packed)
      step.operands[i].pack = add_pack(plan, graph, step, i, *pending.requests[i]);
  }

  if (step.info.workspace_bytes > 0)
    step.scratch = graph.new_temporary({DType::u8, {step.info.workspace_bytes}}, {1}).storage;
  if (const Node& node = step.region.nodes[0]; node.op->is_collective) {
    plan.collectives +=
        cat(node.op->name, " to ", step.region.tensors[node.outputs[0]].spec, " with tag ",
            node.attributes.get<std::int64_t>("tag"), " by ", step.info.engine);
    // The parts are summed elementwise across ranks, so their sizes must match too.
    for (std::size_t i = 0; node.op->name == "reduce_scatter" && i < node.inputs.size(); ++i)
      plan.collectives += cat(i == 0 ? ", from " : " + ",
                              element_count(step.region.tensors[node.inputs[i]].spec.shape));
    plan.collectives += '\n';
  }
  step.may_fault = offer.has(KBAY_NOTE_MAY_FAULT);
  plan.may_fault = plan.may_fault || step.may_fault;
  plan.capturable = plan.capturable && offer.has(KBAY_NOTE_CAPTURABLE);
  plan.steps.push_back(std::move(step));
}

void finish_plan(PlanData& plan, WorkGraph& graph) {
  for (const GraphPort& input : plan.source->inputs)
    plan.overwritten.push_back(plan.source->overwritten.contains(input.value));
  plan.read_unpacked.resize(graph.inputs.size());
  for (const Step& step : plan.steps) {
    for (const Operand& operand : step.operands) {
      if (operand.storage != kNone && operand.storage < std::ssize(graph.inputs) &&
          operand.pack == kNone)
        plan.read_unpacked[operand.storage] = true;
    }
  }
  plan.inputs = std::move(graph.inputs);
  for (auto derived = plan.derived.rbegin(); derived != plan.derived.rend(); ++derived) {
    derived->port = std::move(plan.inputs.back());
    plan.inputs.pop_back();
  }
  for (int pack = 0; pack < std::ssize(plan.packs); ++pack) {
    if (const auto index = plan.packs[pack].input - std::ssize(plan.inputs); index >= 0)
      plan.derived[index].packs.push_back(pack);
  }
  plan.packing_order.resize(plan.packs.size());
  std::iota(plan.packing_order.begin(), plan.packing_order.end(), 0);
  std::ranges::stable_sort(plan.packing_order, std::greater(),
                           [&](int pack) { return plan.packs[pack].bytes; });
  plan.steps.shrink_to_fit();
  plan.outputs = std::move(graph.outputs);
  plan.storages = std::move(graph.storages);
  if (!graph.literals.empty()) {
    const auto bytes = static_cast<std::int64_t>(std::span(graph.literals).size_bytes());
    plan.literals = plan.device->allocate(bytes);
    plan.device->upload({plan.literals.get(), 0}, graph.literals.data(), bytes,
                        plan.device->own_stream());
  }
  lay_out_memory(plan, schedule_lanes(plan));
}

}  // namespace kbay::detail

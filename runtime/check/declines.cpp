#include "check/declines.hpp"

#include "base/access.hpp"
#include "plan/plan_data.hpp"

namespace kbay {

using namespace detail;

namespace {

constexpr kbay_dtype kLaterType = 99;

/// Whether the step's engine makes an offer that includes `node`.
bool takes(const BackendData& backend, const StepInfo& step, const AbiGraph& graph, int node) {
  struct Watch {
    int node;
    bool is_taken = false;
  } watch{node};
  const kbay_offers sink{
      sizeof sink, &watch,
      [](void* context, const kbay_offer* offer) {
        Watch& own = *static_cast<Watch*>(context);
        own.is_taken |= std::count(offer->nodes, offer->nodes + offer->node_count, own.node) > 0;
      },
      [](void*, const char*, const char*) {}};
  for (const Plugin& plugin : backend.plugins) {
    if (!step.engine.starts_with(plugin.status.name + "/")) continue;
    const kbay_target target{sizeof target,
                             KBAY_POLICY_EVERY_OFFER |
                                 (step.tf32 ? unsigned{KBAY_POLICY_ALLOW_TF32} : 0U) |
                                 (step.int8 ? unsigned{KBAY_POLICY_ALLOW_INT8} : 0U),
                             backend.device->host().table(),
                             &backend.device->info(),
                             INT64_MAX,
                             step.engine.c_str() + plugin.status.name.size() + 1};
    PluginError error;
    error.check(plugin.table.propose(&target, graph.get(), &sink, error.get()),
                step.engine + ", asked about what it does not know");
  }
  return watch.is_taken;
}

}  // namespace

std::vector<std::string> detail::check_declines(const Plan& plan) {
  const PlanData& data = *Access::data(plan);
  const OpDef later{.name = "op_of_a_later_release"};
  std::vector<std::string> faults;
  for (const Step& step : data.steps) {
    std::vector<kbay_tensor> tensors = step.region.abi_tensors();
    for (kbay_tensor& tensor : tensors) tensor.flags &= ~KBAY_TENSOR_PACKED;
    const auto probe = [&](const std::vector<Node>& nodes, int node, std::string_view novelty) {
      if (takes(*data.backend, step.info, AbiGraph(nodes, tensors), node))
        faults.push_back(cat(step.info.engine, " does not decline ", novelty));
    };
    for (int node = 0; node < std::ssize(step.region.nodes); ++node) {
      std::vector<Node> nodes = step.region.nodes;
      const OpDef* const op = std::exchange(nodes[node].op, &later);
      probe(nodes, node, cat("an unknown op in place of ", op->name));
      nodes[node].op = op;
      nodes[node].attributes.set("attribute_of_a_later_release", true);
      if (op->definition == nullptr)
        probe(nodes, node, cat(op->name, " with an unknown attribute"));
    }
    const Node& first = step.region.nodes[0];
    const kbay_dtype replaced = tensors[first.inputs[0]].dtype;
    for (kbay_tensor& tensor : tensors)
      tensor.dtype = tensor.dtype == replaced ? kLaterType : tensor.dtype;
    probe(step.region.nodes, 0, cat(first.op->name, " on an unknown type"));
  }
  return faults;
}

}  // namespace kbay

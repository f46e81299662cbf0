#include "plan/offer.hpp"

#include <cmath>

#include "base/layout.hpp"

namespace kbay::detail {
namespace {

std::vector<int> read_nodes(const kbay_offer& offer, const Region& region) {
  if (offer.node_count < 1 || offer.nodes == nullptr || offer.nodes[0] != 0)
    refuse("it does not hold node 0");
  std::vector<int> nodes;
  for (const int node : std::span(offer.nodes, offer.node_count)) {
    if (node >= std::ssize(region.nodes) || (!nodes.empty() && node <= nodes.back())) {
      refuse("its nodes are out of range or out of order");
    }
    for (const ValueId input : region.nodes[node].inputs) {
      const int producer = region.tensors[input].producer;
      if (producer != kNone && !std::binary_search(nodes.begin(), nodes.end(), producer)) {
        refuse("it holds node ", node, " without its producer ", producer,
               ", which could make a cycle");
      }
    }
    nodes.push_back(node);
  }
  return nodes;
}

LayoutRequest read_layout(const kbay_layout& layout, const Region& region, const Plugin& plugin) {
  if (layout.tensor < 0 || layout.tensor >= std::ssize(region.tensors))
    refuse("a layout names no tensor");
  const TensorSpec& spec = region.tensors[layout.tensor].spec;
  LayoutRequest request{.tensor = layout.tensor};
  if (layout.packed_format != nullptr) {
    if (!spec.constant) refuse("it packs a tensor that is not constant");
    if (plugin.table.pack == nullptr || layout.packed_bytes < 0 || *layout.packed_format == '\0') {
      refuse("it packs without a pack function, a format or a size");
    }
    request.packed_format = cat(plugin.status.name, "/", layout.packed_format);
    request.packed_bytes = layout.packed_bytes;
    request.packed_rank = layout.packed_rank;
    const std::int64_t leading = std::ssize(spec.shape) - layout.packed_rank;
    if (layout.packed_rank < 0 || leading < 0) refuse("its packed_rank is out of range");
    for (std::int64_t axis = 0; layout.packed_rank > 0 && axis < leading; ++axis) {
      if (spec.shape[axis] > 1 && spec.strides[axis] != 0)
        refuse("its packed_rank leaves out an axis along which the tensor does not repeat");
    }
    return request;
  }
  if (layout.strides != nullptr)
    request.strides.assign(layout.strides, layout.strides + spec.shape.size());
  const TensorSpec wanted = normalized({spec.dtype, spec.shape, request.strides, layout.alignment});
  if (may_overlap_itself(wanted.shape, wanted.strides)) refuse("it asks for strides that overlap");
  request.alignment = wanted.alignment;
  return request;
}

}  // namespace

StepInfo Offer::info(const Region& region) const {
  StepInfo described{.engine = name(),
                     .knobs = knobs,
                     .lane = lane,
                     .deterministic = !has(KBAY_NOTE_NONDETERMINISTIC),
                     .tf32 = has(KBAY_NOTE_TF32),
                     .winograd = has(KBAY_NOTE_WINOGRAD),
                     .exact_specials = !has(KBAY_NOTE_INEXACT_SPECIALS),
                     .workspace_bytes = workspace_bytes,
                     .int8 = has(KBAY_NOTE_INT8)};
  for (const int node : nodes) described.ops.emplace_back(region.nodes[node].op->name);
  return described;
}

Offer read_offer(const kbay_offer& raw, const Plugin& plugin, const Region& region) {
  Offer offer{.plugin = &plugin,
              .engine = text_or_empty(raw.engine),
              .knobs = text_or_empty(raw.knobs),
              .nodes = read_nodes(raw, region),
              .notes = raw.notes,
              .lane = raw.lane,
              .seconds = raw.seconds,
              .workspace_bytes = raw.workspace_bytes};
  if (offer.engine.empty()) refuse("it names no engine");
  if (offer.notes >= 2 * KBAY_NOTE_INT8)
    refuse("it has a note that ABI version ", KBAY_ABI_VERSION, ".", KBAY_ABI_REVISION,
           " does not know");
  if (offer.lane < 0 || offer.lane >= KBAY_MAX_LANES) refuse("there is no lane ", offer.lane);
  if (!std::isfinite(offer.seconds) || offer.seconds < 0)
    refuse("its estimate is ", offer.seconds, " seconds");
  for (int i = 0; i < raw.layout_count; ++i)
    offer.layouts.push_back(read_layout(read_sized(*raw.layouts[i]), region, plugin));
  const bool is_own_op = std::ranges::count(plugin.status.ops, region.nodes[0].op->name) > 0;
  if (!plugin.shipped && !plugin.device_api && !is_own_op) offer.priority = Priority::third_party;
  if (offer.has(KBAY_NOTE_LAST_RESORT)) offer.priority = Priority::last_resort;
  return offer;
}

}  // namespace kbay::detail

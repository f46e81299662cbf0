#include "plan/standalone.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"

namespace kbay::detail {
namespace {

TensorSpec without_broadcast(TensorSpec spec) {
  if (element_count(spec.shape) == 0) return spec;
  for (std::size_t axis = 0; axis < spec.shape.size(); ++axis) {
    if (spec.strides[axis] == 0) spec.shape[axis] = 1;
  }
  return spec;
}

Attribute value_of(std::uint64_t bits, DType dtype) {
  return visit_dtype(dtype, [&]<class T>(T element) -> Attribute {
    std::memcpy(static_cast<void*>(&element), &bits, sizeof element);
    if constexpr (std::is_same_v<T, bool>) return element;
    if (is_float(dtype)) return convert<double>(element);
    return convert<std::int64_t>(element);
  });
}

/// When graph text is parsed, an f32 operand can be mixed with f16 or bf16 only if it has rank 0.
bool is_scalar_beside_half(const Region& region, const Node& node, ValueId id) {
  return region.tensors[id].spec.dtype == DType::f32 &&
         std::ranges::any_of(
             node.inputs, [&](ValueId other) { return is_half(region.tensors[other].spec.dtype); });
}

std::string shell_word(std::string_view text) {
  if (text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_/:=,.") == std::string::npos)
    return std::string(text);
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

}  // namespace

Standalone::Standalone(const Region& region) {
  GraphData& data = *Access::data(graph);
  std::vector<ValueId> values(region.tensors.size(), kNone);
  const auto add_input = [&](int id, bool scalar) {
    const RegionTensor& tensor = region.tensors[id];
    const DType dtype = tensor.spec.dtype;
    if (tensor.literal)
      return data
          .add({&op_named("constant"),
                {},
                {},
                {{"value", value_of(*tensor.literal, dtype)}, {"dtype", dtype}}},
               {{dtype}})
          .outputs[0];
    TensorSpec spec = without_broadcast(tensor.spec);
    if (scalar) spec.shape = spec.strides = {};
    inputs.push_back(id);
    return Access::id(graph.input(cat("x", inputs.size() - 1), spec));
  };
  const auto is_whole = [&](ValueId id) {
    return data.values[values[id]].type.shape == region.tensors[id].spec.shape;
  };

  for (const Node& original : region.nodes) {
    for (const ValueId id : original.inputs) {
      const TensorSpec& spec = region.tensors[id].spec;
      const bool scalar =
          element_count(without_broadcast(spec).shape) == 1 &&
          (element_count(spec.shape) > 1 || is_scalar_beside_half(region, original, id));
      if (values[id] == kNone) values[id] = add_input(id, scalar);
    }
    Node node{original.op, {}, {}, original.attributes, original.line};
    // A pointwise op broadcasts implicitly, provided that one operand has the full shape.
    const bool pointwise = original.op->kind == OpKind::pointwise;
    bool has_shape = pointwise && std::ranges::any_of(original.inputs, is_whole);
    for (const ValueId id : original.inputs) {
      const TensorSpec& spec = region.tensors[id].spec;
      node.inputs.push_back(values[id]);
      if (is_whole(id) || has_shape || (pointwise && is_scalar_beside_half(region, original, id)))
        continue;
      node.inputs.back() =
          data.add({&op_named("broadcast"), {values[id]}, {}, {{"shape", spec.shape}}},
                   {{spec.dtype, spec.shape}})
              .outputs[0];
      has_shape = pointwise;
    }
    std::vector<Type> types;
    for (const ValueId id : original.outputs)
      types.push_back({region.tensors[id].spec.dtype, region.tensors[id].spec.shape});
    const std::vector<ValueId> results = data.add(std::move(node), std::move(types)).outputs;
    for (std::size_t i = 0; i < results.size(); ++i) values[original.outputs[i]] = results[i];
  }

  for (int id = 0; id < std::ssize(values); ++id) {
    const RegionTensor& tensor = region.tensors[id];
    if (!tensor.escapes) continue;
    graph.output(cat("y", outputs.size()), Access::value(Access::data(graph), values[id]),
                 tensor.spec.strides);
    data.outputs.back().port.spec.alignment = tensor.spec.alignment;
    outputs.push_back(id);
  }
}

std::string command_for(std::string_view verb, const Region& region, const BackendData& backend,
                        const PlanOptions& options, const std::string& selector) {
  const Device& device = *backend.device;
  std::string filters =
      options.max_workspace_bytes ? cat(" --max-workspace ", *options.max_workspace_bytes) : "";
  for (const std::string& name : options.exclude) filters += " --exclude " + shell_word(name);
  std::set<std::string_view> files;
  for (const Erratum& rule : backend.errata) {
    if (!rule.path.empty() && files.insert(rule.path).second)
      filters += " --errata " + shell_word(rule.path);
  }
  const std::string text = Standalone(region).graph.to_text();
  const std::vector<std::string_view> lines = split(text, '\n');
  return cat("kbay ", verb, " --backend ", shell_word(device.name()),
             device.is_host() ? cat(" --threads ", device.host().table()->threads) : "",
             options.deterministic ? " --deterministic" : "",
             options.allow_tf32 ? " --allow-tf32" : "", options.allow_int8 ? " --allow-int8" : "",
             options.flush_subnormals ? " --flush-subnormals" : "",
             options.exact_specials ? " --exact-specials" : "", filters,
             selector.empty() ? "" : " --engine " + shell_word(selector), " ",
             shell_word(join({lines.begin() + 1, lines.end()}, "; ")));  // skips the version line
}

}  // namespace kbay::detail

// Literals, in-place state, and the unscaling of gradients.
#include <kbay/ops.hpp>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/gradient.hpp"

namespace kbay {

using namespace detail;

namespace {

std::vector<Type> infer_constant(Call& call) { return {{call.attributes.get<DType>("dtype"), {}}}; }

std::vector<Type> infer_overwrite(Call& call) {
  GraphData& graph = *call.graph;
  const ValueId id = Access::id(call.inputs[0]);
  if (id < 0 || graph.values[id].input == kNone) {
    call.refuse("the first operand has to be an input of the graph");
  }
  const Port state = graph.inputs[graph.values[id].input].port;
  const std::string name = quote(state.name);
  if (state.spec.constant) call.refuse(name, " is constant");
  if (may_overlap_itself(state.spec.shape, state.spec.strides)) {
    call.refuse(name, " overlaps itself with strides ", state.spec.strides);
  }
  if (Access::number(call.inputs[1]) != nullptr) {
    call.convert(1, state.spec.dtype);
    call.inputs[1] = broadcast(call.inputs[1], state.spec.shape);
  }
  const Type value = call.type(1);
  if (value.dtype != state.spec.dtype || value.shape != state.spec.shape) {
    call.refuse(name, " is ", state.spec, " and the new value is ", value.dtype, value.shape);
  }
  if (!graph.overwritten.insert(id).second) call.refuse(name, " is already overwritten");
  return {value};
}

std::vector<Type> infer_unscale(Call& call) {
  call.graph->needs_exact_specials = true;
  const std::size_t last = call.inputs.size() - 1;
  if (Access::number(call.inputs[last]) != nullptr) call.convert(last, DType::f32);
  const Type scale = call.type(last);
  if (!is_float(scale.dtype) || element_count(scale.shape) != 1) {
    call.refuse("the scale comes last and has to be one float, but is ", scale.dtype, scale.shape);
  }
  if (!scale.shape.empty()) call.inputs[last] = reshape(call.inputs[last], {});
  call.convert(last, DType::f32);

  std::vector<Type> types;
  for (std::size_t i = 0; i < last; ++i) {
    types.push_back(call.type(i));
    if (!is_float(types[i].dtype)) {
      call.refuse("gradient ", i, " needs a floating type, and is ", types[i].dtype);
    }
  }
  types.push_back({DType::boolean, {}});
  return types;
}

std::vector<Value> decompose_unscale(const std::vector<Value>& inputs, const Attributes&) {
  std::vector<Value> outputs;
  Value finite;
  for (std::size_t i = 0; i + 1 < inputs.size(); ++i) {
    const DType dtype = inputs[i].dtype();
    outputs.push_back(cast(widened(inputs[i]) / inputs.back(), dtype));
    const Value clean = all(isfinite(outputs.back()));
    finite = i == 0 ? clean : finite * clean;
  }
  outputs.push_back(finite);
  return outputs;
}

}  // namespace

std::vector<OpDef> detail::state_ops() {
  return {
      {.name = "constant",
       .kind = OpKind::literal,
       .min_inputs = 0,
       .max_inputs = 0,
       .attributes = {{"value", AttributeKind::number}, {"dtype", AttributeKind::dtype}},
       .infer = infer_constant},
      {.name = "overwrite",
       .kind = OpKind::overwrite,
       .min_inputs = 2,
       .max_inputs = 2,
       .infer = infer_overwrite,
       .gradient = [](const Backward& at) { return Values{{}, at.dy}; }},
      {.name = "unscale",
       .min_inputs = 2,
       .max_inputs = OpDef::kAny,
       .infer = infer_unscale,
       .decompose = decompose_unscale,
       .flops_per_term = 2,
       .rounding = Rounding::arithmetic},
  };
}

Value overwrite(const Value& state, const Value& value) {
  return apply_one("overwrite", {state, value});
}

Unscaled unscale(const std::vector<Value>& gradients, const Value& scale) {
  std::vector<Value> inputs = gradients;
  inputs.push_back(scale);
  Unscaled result{apply_all("unscale", std::move(inputs)), {}};
  result.finite = result.gradients.back();
  result.gradients.pop_back();
  return result;
}

}  // namespace kbay

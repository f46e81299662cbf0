// The transforms grad and autocast, dropout with its random bits, and the squared error.
#include <kbay/ops.hpp>

#include "base/access.hpp"
#include "base/dtype.hpp"
#include "base/layout.hpp"
#include "graph/autocast.hpp"
#include "graph/gradient.hpp"

namespace kbay {

using namespace detail;

namespace {

std::vector<Type> tensor_types(const Call& call, std::size_t first) {
  std::vector<Type> types;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    if (Access::number(call.inputs[i]) != nullptr) call.refuse("takes tensors, and not numbers");
    if (i >= first) types.push_back(call.type(i));
  }
  return types;
}

std::vector<Type> infer_grad(Call& call) {
  for (std::size_t i = 0; i < call.inputs.size(); ++i) (void)call.floating(i);
  if (element_count(call.type(0).shape) != 1)
    call.refuse("the loss comes first and has to be one element, but is ", call.type(0).shape,
                ": take its sum or its mean");
  return tensor_types(call, 1);
}

Values expand_grad(const Call& call) {
  const Value& loss = call.inputs[0];
  call.graph->needs_exact_specials = true;
  const Values sources(call.inputs.begin() + 1, call.inputs.end());
  const Value one = broadcast(literal(call.graph, 1.0, loss.dtype()), loss.shape());
  Values gradients = pull_back({loss}, {one}, sources);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (!Access::graph(gradients[i])) gradients[i] = zeros_like(sources[i], sources[i].shape());
  }
  return gradients;
}

std::vector<Type> infer_autocast(Call& call) {
  if (const DType low = call.attributes.get<DType>("dtype"); !is_half(low))
    call.refuse("the low type has to be f16 or bf16, and is ", low);
  return tensor_types(call, 0);
}

Values expand_autocast(const Call& call) {
  const DType low = call.attributes.get<DType>("dtype");
  return autocast(call.inputs, low, kbay::cast);
}

std::vector<Type> infer_dropout(Call& call) {
  if (const double p = call.real("p"); p < 0 || p > 1)
    call.refuse("p has to be from 0 to 1, and is ", p);
  if (!call.attributes.get<bool>("seed"))
    call.refuse("needs seed=, an integer that is new in each step and for each use");
  call.convert_indices(1, "the seed");
  if (!call.type(1).shape.empty())
    call.refuse("the seed has to be of rank 0, and is ", call.type(1).shape);
  return {call.floating(0)};
}

// Each row gets its own RNG key, so that no table of counters has to be as large as x.
Values expand_dropout(const Call& call) {
  const Value& x = call.inputs[0];
  const double p = call.attributes.get<double>("p");
  Shape rows = x.shape();
  if (p == 0 || element_count(rows) == 0) return {x};
  if (p == 1) return {zeros_like(call.inputs[0], rows)};
  const std::int64_t columns = rows.empty() ? 1 : std::exchange(rows.back(), 1);
  const Value keys = reshape(random_bits(call.inputs[1], iota(x, element_count(rows))), rows);
  const Value bits = random_bits(keys, rows.empty() ? Value(0) : iota(x, columns));
  return {where(bits >= static_cast<std::int64_t>((p - 0.5) * 0x1p64), x * (1 / (1 - p)), 0)};
}

std::vector<Type> infer_mse(Call& call) {
  const Type x = call.floating(0);
  if (call.floating(1).shape != x.shape)
    call.refuse("shape mismatch: ", x.shape, " and ", call.type(1).shape);
  return {{compute_type(x.dtype), {}}};
}

Values expand_mse(const Call& call) {
  const MarkScope scope(*call.graph, {true, call.graph->marks.recomputed});
  return {mean(pow(widened(call.inputs[0]) - widened(call.inputs[1]), 2))};
}

}  // namespace

std::vector<OpDef> detail::training_ops() {
  return {
      {.name = "grad",
       .min_inputs = 2,
       .max_inputs = OpDef::kAny,
       .infer = infer_grad,
       .expand = expand_grad},
      {.name = "autocast",
       .max_inputs = OpDef::kAny,
       .attributes = {{"dtype", AttributeKind::dtype}},
       .infer = infer_autocast,
       .expand = expand_autocast},
      {.name = "dropout",
       .attributes = {{"p", AttributeKind::number, 0.5}, {"seed", AttributeKind::tensor, false}},
       .infer = infer_dropout,
       .expand = expand_dropout},
      {.name = "mse_loss",
       .min_inputs = 2,
       .max_inputs = 2,
       .infer = infer_mse,
       .expand = expand_mse},
  };
}

std::vector<Value> grad(const Value& loss, const std::vector<Value>& sources) {
  if (sources.empty()) return {};
  Values inputs{loss};
  inputs.insert(inputs.end(), sources.begin(), sources.end());
  return apply_all("grad", inputs);
}

Value grad(const Value& loss, const Value& source) { return apply_one("grad", {loss, source}); }

std::vector<Value> autocast(const std::vector<Value>& results, DType low) {
  return apply_all("autocast", results, {{"dtype", low}});
}

Value autocast(const Value& result, DType low) {
  return apply_one("autocast", {result}, {{"dtype", low}});
}

Value dropout(const Value& x, double p, const Value& seed) {
  return apply_one("dropout", {x, seed}, {{"p", p}, {"seed", true}});
}

Value mse_loss(const Value& x, const Value& target) { return apply_one("mse_loss", {x, target}); }

}  // namespace kbay

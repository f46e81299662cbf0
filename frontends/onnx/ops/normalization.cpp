// Norms, softmax and the losses.
#include "node.hpp"
#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

double epsilon_of(const Node& node) { return node.real("epsilon", 1e-5F); }

Results normalize_layer(Node& node) {
  const bool centres = node.instruction.op->name == "LayerNormalization";
  const std::int64_t axis = node.axis(-1);
  const Shape row = sub_shape(node.shape(), axis);
  const auto normalized = [&](const Value& scale, const std::optional<Value>& bias) {
    return centres ? layer_norm(node[0], scale, bias, epsilon_of(node))
                   : rms_norm(node[0], scale, epsilon_of(node));
  };
  const auto fits = [&](std::size_t input) {
    return !node.given(input) || (node.shape(input) == row && node.dtype(input) == node.dtype());
  };
  Value y;
  if (fits(1) && fits(2)) {
    y = normalized(node[1], node.optional(2));
  } else {
    y = normalized(ones(node.graph(), row, node.dtype()), {}) * node[1];
    y = cast(node.given(2) ? y + node[2] : y, node.dtype(1));
  }
  if (!node.wants(1) && !node.wants(2)) return y;
  const Axes axes = axis_range(axis, node.rank());
  const Value x = cast(node[0], element_type(node.integer("stash_type", 1)).dtype);
  if (!centres) return {y, rsqrt(mean(x * x, axes, true) + epsilon_of(node))};
  return {y, mean(x, axes, true), rsqrt(var(x, axes, true, 0) + epsilon_of(node))};
}

Results normalize_batch(Node& node) {
  if (!node.flag("spatial", true)) unsupported("spatial=0 is not supported");
  const Value x = node.rank() == 1 ? unsqueeze(node[0], 1) : node[0];
  const auto normalized = [&](const Value& average, const Value& variance) {
    const auto real = [&](const Value& list) { return cast(list, widened(x).dtype()); };
    const Value y = batch_norm(x, real(average), real(variance), real(node[1]), real(node[2]),
                               epsilon_of(node));
    return node.rank() == 1 ? flattened(y) : y;
  };
  if (!node.flag("training_mode")) return normalized(node[3], node[4]);
  const Axes axes = joined({0}, axis_range(2, node.rank()));
  const Value average = mean(widened(x), axes);
  const Value variance = var(widened(x), axes, false, 0);
  const double kept = node.real("momentum", 0.9F);
  return {normalized(average, variance), cast(node[3] * kept + average * (1 - kept), node.dtype(3)),
          cast(node[4] * kept + variance * (1 - kept), node.dtype(4))};
}

Results normalize_groups(Node& node) {
  const std::int64_t groups = node.size("num_groups", 1);
  const auto per_channel = [&](const Value& list) {
    if (node.opset() >= 21) return list;
    return flattened(
        broadcast(unsqueeze(list, 1), {groups, exact_quotient(node.shape().at(1), groups)}));
  };
  return group_norm(node[0], groups, per_channel(node[1]), per_channel(node[2]), epsilon_of(node));
}

Results normalize_lp(Node& node) {
  const Value x = widened(node[0]);
  const Axes axes{node.axis(-1)};
  const std::int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) refuse("p is {}, and has to be 1 or 2", p);
  const Value norm = p == 1 ? sum(abs(x), axes, true) : sqrt(sum(x * x, axes, true));
  return cast(where(norm == 0, 0, x / norm), node.dtype());
}

Results normalize_mean_variance(Node& node) {
  const auto axes = node.get<Axes>("axes", Axes{0, 2, 3});
  const Value x = widened(node[0]);
  return cast(
      (x - mean(x, axes, true)) / (sqrt(var(x, axes, true, 0)) + node.real("epsilon", 1e-9)),
      node.dtype());
}

Results normalize_local_response(Node& node) {
  const std::int64_t size = node.size("size", 1);
  Shape before(node.rank(), 0);
  Shape after = before;
  before.at(1) = (size - 1) / 2;
  after[1] = size / 2;
  const Value x = widened(node[0]);
  const Value power = mean(unfold(pad(x * x, before, after), 1, size), {-1});
  return cast(
      x / pow(node.real("bias", 1) + node.real("alpha", 1e-4F) * power, node.real("beta", 0.75)),
      node.dtype());
}

/// Before opset 13, these ops treat all axes from `axis` on as one.
Value along_classes(const Node& node,
                    const std::function<Value(const Value&, std::int64_t)>& function) {
  const std::int64_t axis = node.axis(node.opset() < 13 ? 1 : -1);
  if (node.opset() >= 13 || axis == node.rank() - 1) return function(node[0], axis);
  const Shape rows{product(sub_shape(node.shape(), 0, axis)),
                   product(sub_shape(node.shape(), axis))};
  return reshape(function(reshape(node[0], rows), 1), node.shape());
}

Results hardmax(Node& node) {
  return along_classes(node, [&](const Value& x, std::int64_t axis) {
    const Value places = along_axis(node.positions(x.shape()[axis]), axis, std::ssize(x.shape()));
    return cast(places == argmax(x, axis, true), x.dtype());
  });
}

Value likelihood_loss(const Node& node, const Value& log_probabilities) {
  const Value counts = node.has("ignore_index") ? node[1] != node.integer("ignore_index")
                                                : ones(node.graph(), node.shape(1), DType::boolean);
  const Value classes = where(counts, cast(node[1], DType::i64), 0);
  Value weights = cast(counts, widened(node[0]).dtype());
  if (node.given(2))
    weights = where(counts,
                    reshape(index_select(widened(node[2]), flattened(classes)), node.shape(1)), 0);
  const Value losses = where(
      counts, -squeeze(gather(log_probabilities, unsqueeze(classes, 1), 1), {1}) * weights, 0);
  const std::string reduction = node.choice("reduction", {"mean", "sum", "none"});
  return cast(reduction == "none" ? losses
                                  : (reduction == "sum" ? sum(losses) : sum(losses) / sum(weights)),
              node.dtype());
}

Results cross_entropy_loss(Node& node) {
  const Value log_probabilities = log_softmax(widened(node[0]), 1);
  return {likelihood_loss(node, log_probabilities), cast(log_probabilities, node.dtype())};
}

}  // namespace

Ops normalization_ops() {
  using N = Node&;
  return {{"BatchNormalization", 5, "epsilon momentum spatial training_mode", normalize_batch},
          {"GroupNormalization", 3, "epsilon num_groups stash_type", normalize_groups},
          {"Hardmax", 1, "axis", hardmax},
          {"InstanceNormalization", 3, "epsilon",
           [](N node) { return instance_norm(node[0], node[1], node[2], epsilon_of(node)); }},
          {"LRN", 1, "alpha beta bias size", normalize_local_response},
          {"LayerNormalization", 3, "axis epsilon stash_type", normalize_layer},
          {"LogSoftmax", 1, "axis", [](N node) { return along_classes(node, log_softmax); }},
          {"LpNormalization", 1, "axis p", normalize_lp},
          {"MeanVarianceNormalization", 1, "axes epsilon", normalize_mean_variance},
          {"NegativeLogLikelihoodLoss", 3, "ignore_index reduction",
           [](N node) { return likelihood_loss(node, node[0]); }},
          {"RMSNormalization", 2, "axis epsilon stash_type", normalize_layer},
          {"SimplifiedLayerNormalization", 2, "axis epsilon stash_type", normalize_layer},
          {"Softmax", 1, "axis", [](N node) { return along_classes(node, softmax); }},
          {"SoftmaxCrossEntropyLoss", 3, "ignore_index reduction", cross_entropy_loss}};
}

}  // namespace kbay::onnx

// Ops that make a tensor from a few numbers, random ones included.
#include <numbers>

#include "node.hpp"
#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

DType chosen_dtype(Node& node, std::string_view attribute, const ElementType& fallback) {
  node.result_type = &element_type(node.integer(attribute, fallback.code));
  return node.result_type->dtype;
}

Results constant_of_shape(Node& node) {
  const Shape shape = node.integers(0);
  if (!node.has("value")) return zeros(node.graph(), shape);
  const auto value = node.get<TypedTensor>("value");
  if (value.tensor.size() != 1) refuse("its value has the shape {}", value.tensor.shape());
  node.result_type = value.type;
  return broadcast(node.constant(value.tensor.view({})), bounded("a size", shape, 0));
}

Results range(Node& node) {
  const auto bound = [&](std::size_t input) {
    return is_float(node.dtype()) ? Value(node.reals(input).at(0))
                                  : Value(node.integers(input).at(0));
  };
  const double step = node.reals(2).at(0);
  const double count = std::ceil((node.reals(1).at(0) - node.reals(0).at(0)) / step);
  if (step == 0 || std::isnan(count)) refuse("its step is 0, or it has NaN");
  return count > 0 ? arange(node.graph(), bound(0), bound(1), bound(2), node.dtype())
                   : zeros(node.graph(), {0}, node.dtype());
}

Results eye_like(Node& node) {
  const Value diagonals =
      node.positions(node.shape().at(1)) - unsqueeze(node.positions(node.shape().at(0)), 1);
  return cast(diagonals == node.integer("k", 0), chosen_dtype(node, "dtype", node.type()));
}

Results one_hot(Node& node) {
  const std::int64_t depth = bounded("the depth", node.integers(1).at(0), 1);
  const std::int64_t axis = normalized_axis(node.integer("axis", -1), node.rank() + 1);
  const Value index = unsqueeze(cast(node[0], DType::i64), axis);
  const Value is_hot = where(index < 0, index + depth, index) ==
                       along_axis(node.positions(depth), axis, node.rank() + 1);
  node.result_type = &node.type(2);
  return where(is_hot, element_at(node[2], 0, 1), element_at(node[2], 0, 0));
}

/// a - b cos(t) + c cos(2t)
Value cosine_window(Node& node, double a, double b, double c) {
  const std::int64_t size = bounded("the size", node.integers(0).at(0), 0);
  const DType dtype = chosen_dtype(node, "output_datatype", element_type(DType::f32));
  const Value angles = node.positions(size, dtype == DType::f64 ? dtype : DType::f32) * kTurn /
                       (node.flag("periodic", true) ? size : size - 1);
  return cast(a - b * cos(angles) + c * cos(2 * angles), dtype);
}

Results hamming_window(Node& node) {
  const bool is_rounded = node.opset() >= 29;
  return cosine_window(node, node.real("alpha", is_rounded ? 0.54 : 25.0 / 46),
                       node.real("beta", is_rounded ? 0.46 : 21.0 / 46), 0);
}

/// Numbers in [0, 1), in f32. Each node, and each `draw` of it, has a stream of its own.
Value uniform(const Node& node, const Shape& shape, std::int64_t draw = 0) {
  const std::int64_t stream = node.has("seed") ? std::bit_cast<std::int64_t>(node.real("seed", 0))
                                               : std::int64_t{node.instruction.outputs[0]};
  const Value key = call_op("random_bits", {node.seed() * 2 + draw, stream})[0];
  const Value bits =
      call_op("random_bits", {key, node.positions(product(bounded("a size", shape, 0)))})[0];
  return reshape(cast(bitwise_and(bits, (1 << 24) - 1), DType::f32) * 0x1p-24, shape);
}

Results random_tensor(Node& node) {
  const bool is_like = node.instruction.op->name.ends_with("Like");
  const Shape shape = is_like ? node.shape() : node.get<Shape>("shape");
  const DType dtype = chosen_dtype(node, "dtype", is_like ? node.type() : element_type(DType::f32));
  if (node.instruction.op->name.starts_with("RandomUniform"))
    return cast(
        uniform(node, shape) * (node.real("high", 1) - node.real("low", 0)) + node.real("low", 0),
        dtype);
  // Box and Muller's transform.
  const Value normal =
      sqrt(-2 * log(1 - uniform(node, shape))) * cos(kTurn * uniform(node, shape, 1));
  return cast(normal * node.real("scale", 1) + node.real("mean", 0), dtype);
}

}  // namespace

Ops creation_ops() {
  return {{"BlackmanWindow", 1, "periodic output_datatype",
           [](Node& node) { return cosine_window(node, 0.42, 0.5, 0.08); }},
          {"ConstantOfShape", 1, "value", constant_of_shape},
          {"EyeLike", 1, "dtype k", eye_like, kAnyInteger | kReadsNoValues},
          {"HammingWindow", 1, "periodic output_datatype alpha beta", hamming_window},
          {"HannWindow", 1, "periodic output_datatype",
           [](Node& node) { return cosine_window(node, 0.5, 0.5, 0); }},
          {"OneHot", 3, "axis", one_hot, kAnyInteger},
          {"RandomNormal", 0, "shape dtype seed mean scale", random_tensor, kRandom},
          {"RandomNormalLike", 1, "dtype seed mean scale", random_tensor, kRandom},
          {"RandomUniform", 0, "shape dtype seed low high", random_tensor, kRandom},
          {"RandomUniformLike", 1, "dtype seed low high", random_tensor, kRandom},
          {"Range", 3, "stash_type", range, kAnyInteger}};
}

}  // namespace kbay::onnx

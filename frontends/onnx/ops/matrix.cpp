// Matrix products and Fourier transforms.
#include "node.hpp"
#include "ops/shapes.hpp"

namespace kbay::onnx {
namespace {

Results gemm(Node& node) {
  if (node.rank(0) != 2 || node.rank(1) != 2)
    refuse("it needs matrices, and got {} and {}", node.shape(0), node.shape(1));
  const auto scaled = [&](const Value& x, std::string_view factor) {
    return node.real(factor, 1) == 1 ? x : x * node.real(factor, 1);
  };
  const Value y = scaled(matmul(node.flag("transA") ? transpose(node[0]) : node[0],
                                node.flag("transB") ? transpose(node[1]) : node[1]),
                         "alpha");
  return cast(node.given(2) && node.real("beta", 1) != 0 ? y + scaled(node[2], "beta") : y,
              node.dtype());
}

Results einstein_sum(Node& node) {
  Values operands;
  for (std::size_t i = 0; i < node.input_count(); ++i) operands.push_back(node[i]);
  return cast(einsum(node.get<std::string>("equation"), operands), node.dtype());
}

Results fourier_transform(Node& node) {
  return dft(node[0], {node.given(2) ? node.integers(2).at(0)
                                     : node.integer("axis", node.opset() < 20 ? 1 : -2),
                       node.given(1) ? std::optional(node.integers(1).at(0)) : std::nullopt,
                       node.flag("inverse"), node.flag("onesided")});
}

Results short_time_transform(Node& node) {
  return stft(node.rank() == 2 ? unsqueeze(node[0], 2) : node[0],
              node.given(3) ? node.integers(3).at(0) : node.shape(2).at(0), node.integers(1).at(0),
              node.optional(2), node.flag("onesided", true));
}

}  // namespace

Ops matrix_ops() {
  return {{"DFT", 3, "axis inverse onesided", fourier_transform},
          {"Einsum", kVariadic, "equation", einstein_sum},
          {"Gemm", 3, "alpha beta transA transB", gemm, kHasWeights},
          {"MatMul", 2, "", [](Node& node) { return matmul(node[0], node[1]); }, kHasWeights},
          {"STFT", 4, "onesided", short_time_transform}};
}

}  // namespace kbay::onnx

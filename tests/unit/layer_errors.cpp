#include "support/support.hpp"

namespace test {
namespace {

TEST_CASE("neural network ops report what is wrong with their operands") {
  const std::string operands =
      "x: f32[2,6,5,5]; w: f32[4,3,3,3]; g: f32[5]; q: f32[2,4,3,8]; i: i64[2,6,5]; h: "
      "f16[4,6,3,3]; y = ";
  const std::pair<const char*, const char*> refusals[] = {
      {"conv2d(x, w)",
       "[2,6,5,5] has 6 channels in each of 1 group(s), and the weights [4,3,3,3] take 3"},
      {"conv2d(x, w, groups=3)", "4 channels do not make 3 equal groups"},
      {"conv2d(x, w, groups=0)", "groups has to be positive"},
      {"conv2d(x, w, groups=2, dilation=3)", "a window that spans [7,7] does not fit in [2,6,5,5]"},
      {"conv2d(x, w, groups=2, stride=[1,0])", "stride=[1,0] has to be one or two numbers from 1"},
      {"conv2d(x, w, groups=2, padding=9223372036854775807)", "to 2^30"},
      {"conv2d(x, h)", "type mismatch: f32 and f16"},
      {"conv2d(x, g)", "needs 4D operands"},
      {"conv2d_input_grad(x, w, 7)", "give [2,4,5,5], and the gradient is [2,6,5,5]"},
      {"max_pool2d(x, 2, padding=2)", "more than half of the kernel"},
      {"avg_pool2d(x)", "needs kernel_size="},
      {"softmax(i)", "needs a floating type"},
      {"softmax(x, axis=4)", "axis 4 is out of range"},
      {"layer_norm(q, g)", "the scale is [5], which is not the end of [2,4,3,8]"},
      {"layer_norm(x, g, 1e-5)", "the bias is []"},
      {"rms_norm(x, g, eps=-1)", "eps is negative"},
      {"batch_norm(x, g, g)", "has 6 channels, and operand 2 is [5]"},
      {"cross_entropy(x, i)", "for classes on the last axis, give axis=-1"},
      {"embedding(x, i)", "has to be a matrix"},
      {"embedding(reshape(x, [-1,5]), g)", "ids needs an integer type"},
      {"index_copy(g, 1, g)", "the slices that they replace are [1]"},
      {"attention(q, q)", "takes 3 operands, and got 2"},
      {"attention(q, x, x)", "q and k differ in their last axis"},
      {"attention(x, slice(x, 1, 2), slice(x, 1, 2))", "6 heads do not make 4 equal groups"},
      {"attention(q, q, q, mask=i)", "the mask has to be bool or a float"},
      {"attention(q, q, q, mask=g)", "the mask is [5], which does not broadcast to [2,4,3,3]"},
      {"attention(q, q, q, length=1.5)", "the length needs an integer type"},
      {"attention(q, q, q, scale=nan)", "scale has to be a finite number"},
      {"iota(1000000000000)", "past the limit"},
  };
  for (const auto& [call, cause] : refusals) CHECK_FAILS(Graph::parse(operands + call), cause);
}

TEST_CASE("the C++ API for neural network ops builds the expected graph text") {
  Graph graph;
  const Value x = graph.input("x", {DType::f32, {2, 4, 4, 4}});
  const Value g = graph.input("g", {DType::f32, {4}});
  const Value i = graph.input("i", {DType::i64, {2, 4, 4}});
  const Value n = graph.input("n", {DType::i64, {2}});
  const ConvOptions options{.stride = {2, 1}, .padding = {3}, .dilation = {1, 2}, .groups = 2};
  const Value w = slice(x, 1, 2);
  const Value y = conv2d(x, w, options);
  const Value results[] = {
      conv2d_input_grad(y, w, {4}, options),
      conv2d_weight_grad(x, y, {4}, options),
      max_pool2d(x, {2}, {.stride = {1}, .padding = {1}, .dilation = {2}, .ceil_mode = true}),
      avg_pool2d(x, {3}, {.padding = {1}, .ceil_mode = true, .count_include_pad = false}),
      attention(x, x, x, {.mask = g, .causal = true, .scale = 3, .length = n}),
      cross_entropy(x, i, {.axis = 2, .ignore_index = 1, .reduce = false}),
      layer_norm(softmax(x, 1), g, g, 0.5),
      rms_norm(log_softmax(x, 2), g, 2),
      batch_norm(x, g, g, {}, g, 4),
      index_copy(x, n, index_select(x, n, 1), 1),
      unfold(x, 3, 2, 2),
      embedding(reshape(x, {-1, 4}), i)};
  for (std::size_t at = 0; at < std::size(results); ++at)
    graph.output("y" + std::to_string(at), results[at]);
  const std::string text = graph.to_text();
  for (const char* part :
       {"size=[4,4], stride=[2,1], padding=[3,3], dilation=[1,2], groups=2",
        "kernel_size=[4,4], stride=[2,1]",
        "kernel_size=[2,2], stride=[1,1], padding=[1,1], dilation=[2,2], ceil_mode=true",
        "stride=[3,3], padding=[1,1], ceil_mode=true, count_include_pad=false",
        "length=n, causal=true, scale=3.0)", "i, axis=2, ignore_index=1, reduce=false",
        "softmax(x, axis=1)", "g, bias=g, eps=0.5", "log_softmax(x, axis=2)", "g, eps=2.0",
        "index_select(x, n, axis=1)", "axis=3, size=2, step=2"})
    CHECK_MESSAGE(text.find(part) != std::string::npos, std::string(part));
}

}  // namespace
}  // namespace test

// Compares `grad` with finite differences on the reference backend, and tests non-differentiable
// points.
#include <cmath>

#include "conform/pointwise_calls.hpp"
#include "support/support.hpp"

namespace test {
namespace {

/// `text` declares f64 inputs and assigns y.
void check_against_differences(const std::string& text) {
  INFO(text);
  const Graph plain = Graph::parse(text + "; return y");
  std::string shape = to_string(plain.outputs()[0].spec);
  const std::string forward =
      text + "; r: f64" + shape.substr(shape.find('[')) + "; loss = sum(y * r)";
  const Plan loss = oracle().plan(Graph::parse(forward + "; return loss"));
  const std::vector<Tensor> inputs = random_inputs_for(oracle(), loss);
  const auto copies = [&] {  // copied because a graph may overwrite an input
    std::vector<Tensor> all;
    for (const Tensor& input : inputs) all.push_back(input.to_host());
    return all;
  };
  for (std::size_t input = 0; input + 1 < inputs.size(); ++input) {
    if (inputs[input].dtype() != DType::f64) continue;
    const std::string& name = loss.inputs()[input].name;
    const Graph backward =
        Graph::parse(forward + "; slope = grad(loss, " + name + "); return slope");
    // Round-trip through text, to check that the graph that `grad` builds can be parsed.
    const Tensor found = run(oracle().plan(Graph::parse(backward.to_text())), copies())[0];
    REQUIRE(found.shape() == inputs[input].shape());
    const std::vector<double> slopes = found.to_vector<double>();
    auto* const x = static_cast<double*>(inputs[input].mutable_data());
    double worst = 0;
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      constexpr double kStep = 1e-6;
      const auto loss_at = [&, original = x[i]](double shift) {
        x[i] = original + shift;
        const double value = run(loss, copies())[0].to_vector<double>()[0];
        x[i] = original;
        return value;
      };
      const double expected = (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep);
      const double error = std::abs(slopes[i] - expected) / (1 + std::abs(expected));
      worst = std::isnan(error) ? HUGE_VAL : std::max(worst, error);
    }
    CHECK_MESSAGE(worst < 1e-6, name);
  }
}

void check_each(const std::string& inputs, const Names& expressions) {
  for (const std::string& expression : expressions)
    check_against_differences(inputs + "; y = " + expression);
}

TEST_CASE("gradients of pointwise ops match finite differences") {
  for (const detail::PointwiseRow& row : detail::kPointwiseRows) {
    if (conform::dtypes_of(row.rule)[0] != "f32" || row.rule == detail::DTypeRule::predicate)
      continue;
    std::string text;
    for (const std::string name : {"a", "b", "c"}) {
      std::string value(row.test_domain);
      text += name + "0: f64[3,4]; " + name + " = " +
              value.replace(value.find('x'), 1, name + "0") + "; ";
    }
    check_against_differences(text + "y = " + conform::call_of(row));
  }
  check_each("a: f64[3,4]",
             {"sqrt(a * a + 1)", "log(abs(a))", "gelu(a * 2)", "gelu_tanh(a * 2)", "cast(a, f64)",
              "pow(a, 0)", "pow(a, 1)", "pow(a, 2)", "pow(a, 3)", "pow(abs(a), 0.5)", "pow(2, a)",
              "dropout(a, 0.3, seed=7)", "softplus(a, beta=3, threshold=2)", "leaky_relu(a, 0.2)",
              "remainder(a, -0.4)", "floor_divide(a, 0.3) * a",
              "atan2(a, transpose(a @ transpose(a)) @ a)"});
  for (const std::string shapes :
       {"a: f64[3,4]; b: f64[3,4]", "a: f64[2,1,4]; b: f64[3,1]", "a: f64[]; b: f64[1,3]"})
    check_each(shapes, {"a + b", "a - b", "a * b", "a / b", "pow(abs(a), b)", "maximum(a, b)",
                        "minimum(a, b)", "where(a > b, a * a, b)", "gelu_grad(a, b)",
                        "gelu_tanh_grad(a, b)"});
  check_each("a: f64[3,4]; b: f64[3,4]", {"mse_loss(a, b)", "overwrite(a, a * b) * a"});
  check_against_differences("a: f64[3]; b: f64[2]; p, q, ok = unscale(a, b, 4); y = p * sum(q)");
}

TEST_CASE("gradients of reductions, views, concat and pad match finite differences") {
  check_each("a: f64[2,3,4]",
             {"sum(a)", "sum(a, axes=[0,2])", "mean(a, axes=[1], keepdims=true)",
              "max(a, axes=[1])", "min(a)", "transpose(a)", "permute(a, [2,0,1])",
              "reshape(transpose(a), [6,4])", "broadcast(slice(a, 1, 1, 2), [2,2,5,4])",
              "slice(a, 2, 1, 4, 2)", "slice(a, 1, 2, 2)", "unfold(a, 1, 2, 1)",
              "unfold(a, 2, 2, 2)", "concat(a, a * a, a, axis=1)", "pad(a, [0,1,2], [1,0,3])",
              "slice(a, 2, 0, 2) * slice(a, 2, 2, 4)", "slice(a, 2, 0, 2) * slice(a, 2, 1, 3)",
              "slice(a, 2, 0, 1) * slice(a, 2, 3, 4)", "slice(a, 0, 0, 1) * slice(a, 2, 1, 2)"});
  check_each("a: f64[]", {"sum(a)", "max(a)", "softmax(a) + a"});
}

TEST_CASE("gradients of statistics, scans, sorting and gathering match finite differences") {
  check_each("a: f64[2,3,5]", {"prod(a, [0,2])", "prod(relu(a), [1])", "var(a, [1], true)",
                               "logsumexp(a, [2])", "cumsum(a, 1)", "flip(a, [0,2])", "tril(a, 1)",
                               "barrier(a) * a", "squeeze(unsqueeze(a, 1))"});
  check_against_differences("a: f64[3,5]; y, i = sort(a, descending=true)");
  check_against_differences("a: f64[3,5]; y, i = topk(a, 2, axis=0)");
  check_against_differences("a: f64[3,5]; p, q = split(a, 3, axis=1); y = p * sum(q)");
  check_each("a: f64[3,4]; i: i64[2,6]; v: f64[2,6]",
             {"gather(a, i, axis=1)", "scatter(a, i, v, axis=1)", "scatter_add(a, i, v, axis=1)"});
  check_each("a: f64[2,4,3]; i: i64[2,2]; v: f64[2,2,3]", {"index_copy(a, i, v, axis=1)"});
  check_each(
      "x: f64[2,4,6]; c: f64[4,2]; s: f64[4,2]; g: f64[4]",
      {"rotary(x, c, s)", "rotary(x, c, s, interleaved=true)", "group_norm(x, 2, g, g * g)"});
}

TEST_CASE("gradients of matmul and convolution and pooling match finite differences") {
  check_each("a: f64[4]; b: f64[2,4,4]", {"a @ a", "a @ b", "b @ a"});
  check_each("a: f64[2,3,4]; b: f64[4,4]",
             {"a @ b", "a @ transpose(b)", "b @ transpose(a)", "a @ transpose(a)", "a @ b @ b"});
  check_each("a: f64[2,1,3,4]; b: f64[3,4,2]", {"a @ b"});
  check_each("a: f64[2,0]; b: f64[0,3]", {"a @ b"});
  check_each(
      "x: f64[1,4,5,4]; w: f64[2,2,2,3]",
      {"conv2d(x, w, groups=2)", "conv2d(x, w, stride=2, padding=1, dilation=[2,1], groups=2)"});
  check_each("dy: f64[1,2,2,2]; w: f64[2,3,2,2]", {"conv2d_input_grad(dy, w, 5, stride=2)"});
  check_each("dy: f64[1,2,2,2]; x: f64[1,3,5,5]", {"conv2d_weight_grad(x, dy, 2, stride=2)"});
  check_each("x: f64[1,2,5,6]",
             {"max_pool2d(x, 3, 2, 1)", "max_pool2d(x, 2, 1, dilation=2, ceil_mode=true)",
              "avg_pool2d(x, [3,2], 2, 1, ceil_mode=true)",
              "avg_pool2d(x, 3, 1, 1, count_include_pad=false)"});
}

TEST_CASE("gradients of softmax, norms, cross-entropy and indexing match finite differences") {
  check_each("x: f64[2,3,4]; g: f64[4]; b: f64[4]; c: f64[3]",
             {"softmax(x)", "softmax(x, 1)", "log_softmax(x, 0)", "layer_norm(x, g, b)",
              "layer_norm(x, g, eps=0.5)", "rms_norm(x, g)", "layer_norm(x, g * reshape(c, [3,1]))",
              "batch_norm(x, c, c * c + 1, -c, c)"});
  check_each("x: f64[2,3,4]; i: i64[2,4]",
             {"cross_entropy(x, i)", "cross_entropy(x, i, ignore_index=1, reduce=false)"});
  check_each("x: f64[3,4]; i: i64[5]; v: f64[5,4]",
             {"embedding(x, i)", "index_select(x, i, 1)", "index_copy(x, i, v)",
              "index_add(x, i, v)", "embedding(x, i) @ transpose(x)"});
}

TEST_CASE("gradients of attention match finite differences") {
  check_each("q: f64[2,2,3,2]; k: f64[2,1,4,2]; v: f64[1,1,4,3]; m: f64[3,4]; n: i64[2]",
             {"attention(q, k, v)", "attention(q, k, v, mask=m, causal=true, scale=2)",
              "attention(q, k, v, mask=m > 0)", "attention(q, k, v, causal=true, length=n)",
              "attention(q, q, q, causal=true)"});
}

TEST_CASE("second-order gradients match finite differences") {
  check_each("x: f64[3,4]; g: f64[4]; i: i64[3]",
             {"grad(sum(pow(layer_norm(x, g), 3)), x)", "grad(sum(pow(rms_norm(x, g), 3)), g)",
              "grad(cross_entropy(x * g, i), x)"});
  check_each("q: f64[1,1,3,2]", {"grad(sum(pow(attention(q, q, q), 2)), q)"});
}

Floats slopes(const std::string& loss, const Tensor& x) {
  return values(run(cpu(), "grad(" + loss + ", x)", {{"x", x}})[0]);
}

TEST_CASE("gradients at ties and non-differentiable points match PyTorch") {
  const Tensor x = floats({0, 2, 2, -1});
  CHECK(slopes("sum(relu(x))", x) == Floats{0, 1, 1, 0});
  CHECK(slopes("sum(abs(x))", x) == Floats{0, 1, 1, -1});
  CHECK(slopes("max(x)", x) == Floats{0, 0.5, 0.5, 0});
  CHECK(slopes("sum(maximum(x, 2))", x) == Floats{0, 0.5, 0.5, 0});
  CHECK(slopes("sum(max_pool2d(reshape(x, [1,1,2,2]), 2))", x) == Floats{0, 1, 0, 0});
  CHECK(slopes("sum(pow(x, x * 0))", floats({0, 1})) == Floats{0, 0});
  CHECK(slopes("sum(cast(cast(x, i32), f32))", x) == Floats{0, 0, 0, 0});
}

TEST_CASE("a gradient has its source's dtype, and the source may be an intermediate") {
  const std::vector<Tensor> found =
      run(cpu(), "h = x * s; a, b, c = grad(sum(cast(h, f32)) * 2, x, s, h)",
          {{"x", floats({40000, 40000}).to_host(DType::f16)}, {"s", floats({0.5}, {})}});
  CHECK(to_string(found[0].spec()) == "f16[2]");
  CHECK(values(found[0]) == Floats{1, 1});
  CHECK(values(found[1]) == Floats{160000});
  CHECK(values(found[2]) == Floats{2, 2});
}

TEST_CASE("invalid uses of grad, dropout and autocast are refused") {
  for (const auto& [call, cause] : std::map<std::string, std::string>{
           {"grad(x, x)", "has to be one element, but is [2,3]"},
           {"grad(sum(x), i)", "needs a floating type, and got i64"},
           {"grad(sum(x), 2.0)", "takes tensors"},
           {"dropout(x)", "needs seed="},
           {"dropout(x, 1.5, 1)", "from 0 to 1"},
           {"dropout(x, 0.5, i)", "rank 0"},
           {"mse_loss(x, transpose(x))", "shape mismatch: [2,3] and [3,2]"},
           {"autocast(x, dtype=f32)", "f16 or bf16"},
           {"index_add(i, i, i)", "needs a floating type"},
           {"cross_entropy_grad(x, x, i)", "need dy and ids [2]"},
           {"layer_norm_grad(x, x, x, 0.1)", "the scale like a row"},
           {"attention_grad(x, q, q, q)", "dy is [2,3]"}})
    CHECK_FAILS(Graph::parse("x: f32[2,3]; i: i64[2]; q: f32[1,1,2,2]; " + call), cause.c_str());
}

TEST_CASE("a long chain is differentiated without recursion") {
  Graph graph;
  const Value x = graph.input("x", {DType::f32, {4}});
  Value y = x;
  for (int i = 0; i < 50'000; ++i) y = y + 1;
  graph.output("slope", grad(sum(y), x));
  CHECK(values(run(cpu().plan(graph), {floats({1, 2, 3, 4})})[0]) == Floats{1, 1, 1, 1});
}

}  // namespace
}  // namespace test

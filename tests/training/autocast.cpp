#include "training/fixture.hpp"

namespace test {
namespace {

/// The result dtype of `op` after autocast to f16 is applied to the graph.
std::string type_of(const std::string& op, const std::string& text) {
  const std::string printed = Graph::parse(text + "; z = autocast(y, dtype=f16)").to_text();
  const std::size_t call = printed.rfind(" = " + op + "(");
  REQUIRE(call != std::string::npos);
  const std::size_t name = printed.rfind('\n', call) + 1;
  const std::string probe =
      printed.substr(0, printed.find('\n', call)) + "\nreturn " + printed.substr(name, call - name);
  return to_string(Graph::parse(probe).outputs()[0].spec.dtype);
}

TEST_CASE("autocast runs matmuls in f16, and range-sensitive ops in f32") {
  const std::string layer = "x: f32[4,4]; w: f32[4,4]; b: f32[4]; h = x @ transpose(w); y = ";
  CHECK(type_of("matmul", layer + "h") == "f16");
  CHECK(type_of("gelu", layer + "gelu((h + b) * 2)") == "f16");
  CHECK(type_of("add", layer + "h + x") == "f32");
  CHECK(type_of("where", layer + "where(x > 0, h, -1e9)") == "f32");
  for (const std::string op : {"softmax", "log_softmax", "sum", "mean", "exp", "log"})
    CHECK(type_of(op, layer + op + "(h)") == "f32");
  CHECK(type_of("sub", layer + "mse_loss(h, h @ w)") == "f32");
  CHECK(type_of("layer_norm", layer + "layer_norm(x + h, b)") == "f32");
  CHECK(type_of("add", "x: f32[1,2,4,4]; b: f32[1,1,1]; y = conv2d(x, x, padding=1) + b") == "f16");
  CHECK(type_of("attention", "x: f32[1,2,4,4]; y = attention(x, x, x, mask=x)") == "f16");
  CHECK(type_of("matmul", "x: f64[4,4]; y = x @ x") == "f64");
}

TEST_CASE("autocast rounds results and gradients, but keeps their dtypes") {
  const NamedTensors inputs{{"x", floats({1 + 0x1p-12F}, {1, 1})}, {"w", floats({3}, {1, 1})}};
  const std::vector<Tensor> found =
      run(cpu(), "y = autocast(x @ w, dtype=bf16); g = grad(y, w); return y, g", inputs);
  for (const Tensor& tensor : found) CHECK(to_string(tensor.spec()) == "f32[1,1]");
  CHECK(values(found[0]) == Floats{3});
  CHECK(values(found[1]) == Floats{1});
}

TEST_CASE("a fully masked row stays finite in f16, however the mask is written") {
  const NamedTensors inputs{{"x", floats({1, 1}, {1, 2, 1})},
                            {"w", floats({1, 1}, {1, 2})},
                            {"m", floats({0, -1e9, -1e9, -1e9}, {2, 2})},
                            {"keep", floats({1, 0, 0, 0}, {2, 2})},
                            {"row", floats({-1e9, -1e9})}};
  for (const std::string scores :
       {"x @ w + m", "m + x @ w", "(x @ w) * 0.5 + m", "x @ w + (keep - 1) * 1e9",
        "x @ w - (1 - keep) * 1e9", "where(keep > 0, x @ w, -1e9)", "x @ w + row", "x @ w - 1e9"}) {
    const Floats y = values(run(cpu(), "autocast(softmax(" + scores + "), dtype=f16)", inputs)[0]);
    INFO(scores);
    CHECK(Floats(y.begin() + 2, y.end()) == Floats{0.5, 0.5});
  }
}

TEST_CASE("a module class can opt out of autocast") {
  struct Exact : nn::Linear {
    using Linear::Linear;
    [[nodiscard]] bool keeps_precision() const override { return true; }
  };
  const auto predict = [](const std::shared_ptr<nn::Module>& model) {
    MixedPrecisionTrainer trainer(
        cpu(), model, mse_loss, make_shared<Sgd>(),
        {.precision = DType::f16, .weights = {{"weight", floats({1}, {1, 1})}}});
    return values(trainer.predict({floats({1 + 0x1p-12F}, {1, 1})}))[0];
  };
  CHECK(predict(make_shared<nn::Linear>(1, 1, false)) == 1);
  CHECK(predict(make_shared<Exact>(1, 1, false)) == 1 + 0x1p-12F);
}

TEST_CASE("mixed precision and recomputation each take far less memory") {
  const auto workspace = [](DType precision, bool recomputed) {
    std::vector<std::shared_ptr<nn::Module>> blocks;
    for (int i = 0; i < 8; ++i) blocks.emplace_back(perceptron())->set_recomputed(recomputed);
    // oneDNN's scratch memory depends on the processor.
    MixedPrecisionTrainer trainer(cpu(), make_shared<nn::Sequential>(blocks), mse_loss,
                                  make_shared<AdamW>(),
                                  {.precision = precision, .plan = {.exclude = {"onednn"}}});
    return trainer.plan_for({{DType::f32, {50'000, 4}}, {DType::f32, {50'000, 4}}})
        .workspace_bytes();
  };
  const std::int64_t plain = workspace(DType::f32, false);
  CHECK(workspace(DType::f16, false) < plain * 55 / 100);
  CHECK(workspace(DType::f32, true) < plain * 30 / 100);
  CHECK(workspace(DType::bf16, true) < plain * 17 / 100);
}

// The true gradients are near 1e-9, and the smallest f16 is 6e-8.
TEST_CASE("a model whose f16 gradients underflow learns only with loss scaling") {
  const auto faint = [](const Value& y, const Value& target) { return mse_loss(y, target) * 1e-8; };
  const auto share_of_loss_left = [&](const LossScalerOptions& scaling) {
    MixedPrecisionTrainer trainer(
        cpu(), perceptron(), faint, make_shared<Sgd>(),
        {.precision = DType::f16, .learning_rate = 3e7, .loss_scaling = scaling});
    const float first = trainer.train_step(batch(0)).loss();
    for (int step = 0; step < 100; ++step) trainer.train_step(batch(0));
    return trainer.train_step(batch(0)).loss() / first;
  };
  CHECK(share_of_loss_left({.initial_scale = 1, .max_scale = 1}) == 1);
  CHECK(share_of_loss_left({}) < 0.05);
}

}  // namespace
}  // namespace test

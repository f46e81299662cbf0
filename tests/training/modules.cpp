#include "training/fixture.hpp"

namespace test {
namespace {

MixedPrecisionTrainer descent(const std::shared_ptr<nn::Module>& model,
                              MixedPrecisionTrainer::Loss loss,
                              TrainerOptions options = {.learning_rate = 0.1}) {
  return {cpu(), model, std::move(loss), make_shared<Sgd>(), std::move(options)};
}

Names names_in(const nn::Module& model) {
  Names names;
  for (const auto& [name, parameter] : model.parameters()) names.push_back(name);
  return names;
}

TEST_CASE("parameters are named by module path, and a shared one is listed once") {
  const auto shared = make_shared<nn::Linear>(4, 4, false);
  const auto model = nn::sequential(shared, nn::sequential(make_shared<nn::RmsNorm>(4), shared),
                                    make_shared<nn::SelfAttention>(4, 2));
  CHECK(names_in(*model) == Names{"0.weight", "1.0.weight", "2.in_proj_weight", "2.in_proj_bias",
                                  "2.out_proj.weight", "2.out_proj.bias"});
}

TEST_CASE("attention and layer norm without biases equal those with zero biases") {
  const auto model = [](bool has_bias) {
    return nn::sequential(
        make_shared<nn::LayerNorm>(4, 1e-5, has_bias),
        make_shared<nn::SelfAttention>(4, 2, nn::SelfAttentionOptions{.has_bias = has_bias}));
  };
  CHECK(names_in(*model(false)) == Names{"0.weight", "1.in_proj_weight", "1.out_proj.weight"});
  MixedPrecisionTrainer without = descent(model(false), mse_loss);
  NamedTensors weights = without.weights();
  for (const auto& [name, parameter] : model(true)->parameters())
    weights.emplace(name,
                    Tensor::from(std::vector<float>(parameter.shape()[0]), {parameter.shape()[0]}));
  const Tensor x = Tensor::random(DType::f32, {2, 5, 4}, 0);
  CHECK(max_abs_diff(values(without.predict({x})),
                     values(descent(model(true), mse_loss, {.weights = weights}).predict({x}))) <
        1e-6);
}

TEST_CASE("tied weights take the sum of their gradients") {
  struct Pair : nn::Module {
    std::shared_ptr<Gain> a = add_module("a", make_shared<Gain>());
    std::shared_ptr<Gain> b = add_module("b", make_shared<Gain>());
    Value forward(nn::Trace& trace, const std::vector<Value>& x) const override {
      return (*a)(trace, x[0]) + (*b)(trace, x[1]);
    }
  };
  const auto model = make_shared<Pair>();
  model->b->weight.tie(model->a->weight);
  model->a->weight.tie(model->b->weight);
  MixedPrecisionTrainer trainer = descent(model, {});
  trainer.train_step({floats({2}), floats({3})});
  CHECK(all_weights(trainer) == Floats{0.5});
  CHECK(values(trainer.predict({floats({0}), floats({1})})) == Floats{0.5});
}

TEST_CASE("a frozen parameter does not change, and needs no gradient matmul") {
  const auto products = [](const Plan& plan) {
    return std::ranges::count_if(plan.steps(),
                                 [](const StepInfo& step) { return step.ops[0] == "matmul"; });
  };
  const std::vector<TensorSpec> specs(2, {DType::f32, {8, 4}});
  const auto model = perceptron();
  CHECK(products(descent(model, mse_loss).plan_for(specs)) == 5);
  model->children()[0].second->freeze();
  MixedPrecisionTrainer trainer(cpu(), model, mse_loss, make_shared<AdamW>(),
                                {.precision = DType::f16});
  const auto weight = [&](const char* name) { return values(trainer.weights().at(name)); };
  const Floats frozen = weight("0.weight");
  const Floats free = weight("3.weight");
  trainer.train_step(batch(0));
  CHECK(weight("0.weight") == frozen);
  CHECK(weight("3.weight") != free);
  CHECK(products(trainer.plan_for(specs)) == 3);
}

TEST_CASE("batch norm in f16 holds its statistics in f32, and uses them to predict") {
  MixedPrecisionTrainer trainer = descent(make_shared<nn::BatchNorm>(1, 1e-5, 1), mse_loss,
                                          {.precision = DType::f16, .learning_rate = 0});
  const Tensor x = floats({-1000, 1000}, {2, 1}).to_host(DType::f16);
  CHECK(trainer.train_step({x, floats({-1, 1}, {2, 1})}).loss() < 1e-6);
  CHECK(values(trainer.weights().at("running_var")) == Floats{2e6});
  CHECK(values(trainer.predict({x}))[1] == doctest::Approx(std::sqrt(0.5)).epsilon(1e-3));
  CHECK(trainer.train_step({floats({kInf, 0}, {2, 1}), x}).overflow());
  CHECK(values(trainer.weights().at("running_var")) == Floats{2e6});
  CHECK_FAILS(trainer.train_step({floats({1}, {1, 1}), floats({1}, {1, 1})}), "two or more values");
}

TEST_CASE("a small CNN learns in every precision") {
  const Tensor images = Tensor::random(DType::f32, {6, 2, 6, 6}, 0);
  const Tensor labels = Tensor::from(Integers{0, 1, 2, 0, 1, 2}, {6});
  for (const DType precision : {DType::f32, DType::f16, DType::bf16}) {
    const auto model = nn::sequential(
        make_shared<nn::Conv2d>(2, 8, Shape{3}, ConvOptions{.padding = {1}}),
        make_shared<nn::BatchNorm>(8),
        make_shared<nn::Lambda>([](const Value& x) { return max_pool2d(relu(x), {2}); }),
        make_shared<nn::Conv2d>(8, 4, Shape{2}),
        make_shared<nn::Lambda>([](const Value& x) { return reshape(x, {6, 16}); }),
        make_shared<nn::Linear>(16, 3));
    MixedPrecisionTrainer trainer =
        descent(model, [](const Value& y, const Value& ids) { return cross_entropy(y, ids); },
                {.precision = precision, .learning_rate = 0.2});
    CHECK(trainer.train_step({images, labels}).loss() > 0.8);
    for (int step = 0; step < 30; ++step) trainer.train_step({images, labels});
    CHECK(trainer.train_step({images, labels}).loss() < 0.02);
  }
}

TEST_CASE("attention with a tiny dropout rate matches attention without dropout") {
  const Tensor x = Tensor::random(DType::f32, {2, 5, 8}, 0);
  const Tensor mask = Tensor::random(DType::boolean, {5, 5}, 2);
  const auto trained = [&](double dropout) {
    MixedPrecisionTrainer trainer = descent(
        make_shared<nn::SelfAttention>(8, 2, nn::SelfAttentionOptions{true, dropout}), mse_loss);
    CHECK(trainer.train_step({x, mask, x}).gradients_valid());
    return all_weights(trainer);
  };
  CHECK(max_abs_diff(trained(0), trained(1e-12)) < 1e-6);
  CHECK(max_abs_diff(trained(0), trained(0.5)) > 1e-3);
}

TEST_CASE("the dropout mask changes on each step, and predict uses no dropout") {
  MixedPrecisionTrainer trainer = descent(perceptron(0.5), mse_loss, {.learning_rate = 0});
  CHECK(trainer.train_step(batch(0)).loss() != trainer.train_step(batch(0)).loss());
  CHECK(values(trainer.predict({batch(0)[0]})) ==
        values(descent(perceptron(), mse_loss).predict({batch(0)[0]})));
}

TEST_CASE("recomputation gives bitwise equal weights, with dropout too") {
  const auto trained = [](bool recomputed) {
    const auto model =
        nn::sequential(perceptron(0.2), make_shared<nn::LayerNorm>(4), perceptron(0.2));
    for (const auto& [name, child] : model->children()) child->set_recomputed(recomputed);
    MixedPrecisionTrainer trainer = descent(model, mse_loss);
    for (int step = 0; step < 3; ++step) trainer.train_step(batch(step));
    return all_weights(trainer);
  };
  CHECK(trained(true) == trained(false));
}

TEST_CASE("invalid modules and trainer options are refused") {
  struct Stray : nn::Module {
    explicit Stray(const std::string& name) {
      add_parameter("w", {1});
      add_buffer(name, {1});
    }
    Gain unregistered;
    Value forward(nn::Trace& trace, const std::vector<Value>& x) const override {
      return unregistered(trace, x);
    }
  };
  CHECK_FAILS(Stray("w"), "already has a part named 'w'");
  CHECK_FAILS(Stray("a.b"), "cannot name a part");
  CHECK_FAILS(descent(make_shared<Stray>("b"), {}).train_step({floats({1})}),
              "give its module to add_module");
  CHECK_FAILS(Gain().weight.tie(nn::Linear(2, 3).weight), "shape mismatch: [1] and [3,2]");
  CHECK_FAILS(nn::Linear(-1, 3), "negative");
  CHECK_FAILS(nn::Conv2d(3, 4, {3}, {.groups = 2}), "2 equal groups");
  CHECK_FAILS(nn::SelfAttention(8, 3), "3 equal heads");
  CHECK_FAILS(descent(make_shared<nn::Dropout>(), mse_loss), "no parameter to train");
  CHECK_FAILS(descent(perceptron(), {}).train_step({batch(0)[0]}), "one float, and is f32[8,4]");
  CHECK_FAILS(descent(perceptron(), mse_loss).train_step({}), "is empty");
  CHECK_FAILS(descent(perceptron(), mse_loss, {.weights = {{"0.wieght", floats({1})}}}),
              "no parameter '0.wieght'");
  CHECK_FAILS(descent(perceptron(), mse_loss, {.weights = {{"0.bias", floats({1})}}}),
              "'0.bias' is f32[1]");
  CHECK_FAILS(descent(perceptron(), mse_loss, {.precision = DType::f64}), "f32, f16 or bf16");
  CHECK_FAILS(descent(perceptron(), mse_loss, {.learning_rate = -1}), "learning rate");
}

}  // namespace
}  // namespace test

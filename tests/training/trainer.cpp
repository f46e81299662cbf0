#include "training/fixture.hpp"

namespace test {
namespace {

/// Returns the weight after each step. With the Gain model, each batch is the weight's gradient.
Floats path_of(const std::shared_ptr<Optimizer>& optimizer, const Floats& gradients,
               const TrainerOptions& options) {
  MixedPrecisionTrainer trainer(cpu(), make_shared<Gain>(), {}, optimizer, options);
  Floats path;
  for (const float gradient : gradients) {
    trainer.train_step({floats({gradient})});
    path.push_back(all_weights(trainer)[0]);
  }
  return path;
}

TEST_CASE("SGD matches hand-computed results") {
  const auto path = [](const SgdOptions& options) {
    return path_of(make_shared<Sgd>(options), {2, 4}, {.learning_rate = 0.25});
  };
  CHECK(path({}) == Floats{0.5, -0.5});
  CHECK(path({.momentum = 0.5}) == Floats{0.5, -0.75});
  CHECK(path({.momentum = 0.5, .nesterov = true}) == Floats{0.25, -1.375});
  CHECK(path({.weight_decay = 1}) == Floats{0.25, -0.8125});
  CHECK_FAILS(Sgd({.nesterov = true}), "needs some momentum");
}

TEST_CASE("moments that get no gradient go to zero without becoming subnormal") {
  const TemporaryFolder folder;
  const std::shared_ptr<Optimizer> optimizers[] = {
      make_shared<AdamW>(AdamWOptions{.beta1 = 0.25, .beta2 = 0.25}),
      make_shared<Sgd>(SgdOptions{.momentum = 0.25})};
  for (const std::shared_ptr<Optimizer>& optimizer : optimizers) {
    MixedPrecisionTrainer trainer(cpu(), make_shared<Gain>(), {}, optimizer, {});
    for (int step = 0; step < 80; ++step) {
      trainer.train_step({floats({step == 0 ? 1.0F : 0.0F})});
      if (step % 8 != 0) continue;
      trainer.save(folder.path("c.safetensors"));
      for (const auto& [name, tensor] : load_tensors(folder.path("c.safetensors"))) {
        for (const float value : values(tensor))
          CHECK_MESSAGE(std::fpclassify(value) != FP_SUBNORMAL, name, " at step ", step);
      }
    }
  }
}

TEST_CASE("AdamW follows its formula, and a skipped step does not count") {
  const Floats gradients{3, kInf, -1e-8F, 0.5, kNaN, 2};
  for (const AdamWOptions& options : {AdamWOptions{}, AdamWOptions{0, 0.5, 0.1, 2}}) {
    Floats expected;
    double weight = 1;
    double first = 0;
    double second = 0;
    int count = 0;
    for (const double g : gradients) {
      if (std::isfinite(g)) {
        ++count;
        first += (1 - options.beta1) * (g - first);
        second += (1 - options.beta2) * (g * g - second);
        weight -= 0.1 * options.weight_decay * weight +
                  0.1 * first / (1 - std::pow(options.beta1, count)) /
                      (std::sqrt(second / (1 - std::pow(options.beta2, count))) + options.eps);
      }
      expected.push_back(static_cast<float>(weight));
    }
    CHECK(max_abs_diff(path_of(make_shared<AdamW>(options), gradients, {.learning_rate = 0.1}),
                       expected) < 3e-7);
  }
  const auto spares = [](const std::string& name) { return name != "weight"; };
  CHECK(path_of(make_shared<AdamW>(AdamWOptions{.decays = spares}), {0}, {}) == Floats{1});
  CHECK_FAILS(AdamW({.beta2 = 1}), "below 1");
}

TEST_CASE("gradient clipping uses the unscaled norm") {
  const TrainerOptions options{
      .precision = DType::f16, .learning_rate = 0.25, .max_gradient_norm = 2};
  CHECK(max_abs_diff(path_of(make_shared<Sgd>(), {1, -100}, options), {0.75, 1.25}) < 1e-6);
  CHECK(MixedPrecisionTrainer(cpu(), make_shared<Gain>(), {}, make_shared<Sgd>(), options)
            .train_step({floats({-100})})
            .gradient_norm() == 100);
}

TEST_CASE("accumulation applies the mean gradient, and an overflow skips only that update") {
  CHECK(path_of(make_shared<Sgd>(), {1, 3, kInf, 1, 4, 4},
                {.precision = DType::f16, .learning_rate = 0.25, .accumulation_steps = 2}) ==
        Floats{1, 0.5, 0.5, 0.5, 0.5, -0.5});
  const auto trainer = [](std::int64_t parts) {
    return MixedPrecisionTrainer(cpu(), perceptron(), mse_loss, make_shared<Sgd>(),
                                 {.learning_rate = 1, .accumulation_steps = parts});
  };
  MixedPrecisionTrainer whole = trainer(1);
  MixedPrecisionTrainer halves = trainer(2);
  const Tensor x = batch(0)[0];
  whole.train_step({x, x});
  for (const Tensor& half : {x.view({4, 4}), x.view({4, 4}, {}, 16)})
    halves.train_step({half, half});
  CHECK(max_abs_diff(all_weights(whole), all_weights(halves)) < 1e-6);
}

TEST_CASE("the loss scale backs off, grows, and stops at its maximum") {
  MixedPrecisionTrainer trainer(
      cpu(), make_shared<nn::Linear>(1, 1, false), {}, make_shared<Sgd>(),
      {.precision = DType::f16,
       .learning_rate = 0,
       .loss_scaling = LossScalerOptions{.growth_interval = 2, .max_scale = 2048}});
  Floats scales;
  for (const float gradient : {100.0F, 100.0F, 1.0F, 1.0F, 1.0F, 1.0F, 1.0F, 1.0F}) {
    const StepMetrics metrics = trainer.train_step({floats({gradient}, {1, 1})});
    CHECK(metrics.overflow() == (scales.empty()));
    CHECK(metrics.gradients_valid() != metrics.overflow());
    scales.push_back(metrics.loss_scale());
  }
  CHECK(scales == Floats{1024, 512, 512, 1024, 1024, 2048, 2048, 2048});
}

TEST_CASE(
    "after 200 overflows the loss scale is at its minimum, weights are unchanged, and it warns") {
  for (const char* name : {"cpu", "sim"}) {
    const Logged logged({.plugin_paths = {plugin_path("sim")}});
    const auto make = [&] {
      return MixedPrecisionTrainer(logged.runtime.backend(name), perceptron(), mse_loss,
                                   make_shared<AdamW>(), {.precision = DType::f16});
    };
    MixedPrecisionTrainer spoilt = make();
    const Floats before = all_weights(spoilt);
    const Tensor bad = floats(Floats(32, kInf), {8, 4});
    for (int step = 0; step < 199; ++step) spoilt.train_step({bad, bad});
    CHECK(spoilt.train_step({bad, bad}).loss_scale() == 1);
    CHECK(all_weights(spoilt) == before);
    CHECK(logged.count("the loss scale is at its floor of 1") == 1);
    CHECK(spoilt.train_step(batch(0)).gradients_valid());
  }
}

TEST_CASE("a new learning rate needs no replanning, and only reading a metric synchronizes") {
  MixedPrecisionTrainer trainer(sim(), perceptron(0.1), mse_loss, make_shared<AdamW>(),
                                {.precision = DType::bf16, .max_gradient_norm = 1});
  (void)trainer.train_step(batch(0)).loss();
  const Floats before = all_weights(trainer);
  const std::int64_t waits = sim_control().synchronizations;
  const std::int64_t builds = sim_control().builds;
  trainer.set_learning_rate(0);
  trainer.train_step(batch(1));
  const StepMetrics metrics = trainer.train_step(batch(2));
  CHECK(sim_control().synchronizations == waits);
  CHECK(sim_control().builds == builds);
  CHECK(metrics.loss() > 0);
  CHECK(sim_control().synchronizations > waits);
  CHECK(all_weights(trainer) == before);
}

TEST_CASE("a custom training loop built from the public parts matches the trainer") {
  const auto model = perceptron();
  const Sgd optimizer;
  const auto step = cpu().compile([&](const std::vector<Value>& arguments) {
    const std::vector<Value> weights(arguments.begin() + 2, arguments.end());
    nn::Trace trace(*model, weights);
    const Value loss = autocast(mse_loss((*model)(trace, arguments[0]), arguments[0]), DType::bf16);
    const std::vector<Value> gradients = grad(loss, weights);
    const Optimizer::Rule rule = optimizer.rule(arguments[1], 1);
    const Value clip = clip_factor(global_norm(gradients), 0.1);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      Optimizer::Slot slot{.weight = weights[i], .gradient = gradients[i] * clip};
      rule(slot);
      overwrite(weights[i], slot.weight);
    }
    return loss;
  });
  std::vector<Tensor> arguments{batch(0)[0], floats({0.5}, {})};
  TrainerOptions options{.precision = DType::bf16, .learning_rate = 0.5, .max_gradient_norm = 0.1};
  for (const auto& [name, parameter] : model->parameters())
    options.weights[name] = arguments.emplace_back(parameter.initial(arguments.size()));
  MixedPrecisionTrainer trainer(cpu(), model, mse_loss, make_shared<Sgd>(), options);
  for (int i = 0; i < 5; ++i)
    CHECK(values(step(arguments))[0] ==
          doctest::Approx(trainer.train_step(batch(0)).loss()).epsilon(1e-4));
}

}  // namespace
}  // namespace test

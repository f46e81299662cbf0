// Tests of gradients and training on every backend, beyond the table of parity cases.
#include "gpt2/modules.hpp"
#include "training/fixture.hpp"

namespace test {
namespace {

TEST_CASE("GELU gradients are correct for infinite and NaN and large inputs") {
  for (const Backend& backend : backends()) {
    for (const std::string op : {"gelu", "gelu_tanh"}) {
      const std::string text = "grad(sum(" + op + "(x)), x)";
      Floats ends;
      for (int i = 0; i < 7; ++i) ends.insert(ends.end(), {-kInf, kInf, kNaN, -20, 20, -1e20F});
      const Floats slopes = values(run(backend, text, {{"x", floats(ends)}})[0]);
      for (std::size_t i = 0; i < slopes.size(); ++i)
        CHECK((std::isnan(ends[i]) ? std::isnan(slopes[i]) : slopes[i] == (ends[i] > 0 ? 1 : 0)));
      CHECK(values(run(backend, text, {{"x", floats({300, -300}).to_host(DType::f16)}})[0]) ==
            Floats{1, 0});
    }
  }
}

TEST_CASE("a fully masked query has finite gradients") {
  const NamedTensors inputs{{"q", Tensor::random(DType::f32, {1, 1, 2, 8}, 0)},
                            {"k", Tensor::random(DType::f32, {1, 1, 2, 8}, 1)},
                            {"m", floats({0, 0, -kInf, -kInf}, {2, 2})}};
  for (const Backend& backend : backends()) {
    const std::vector<Tensor> found =
        run(backend, "a, b, c = grad(sum(attention(q, k, k, m)), q, k, m)", inputs);
    for (const Tensor& gradient : found)
      CHECK(std::ranges::all_of(values(gradient), [](float x) { return std::isfinite(x); }));
    CHECK(std::ranges::count(values(found[0]), 0) == 8);
  }
}

TEST_CASE("dropout masks are the same on every backend, uncorrelated and of the right density") {
  const auto mask = [](const Backend& backend, std::int64_t seed) {
    return values(run(backend, "dropout(x, 0.75, seed=s)",
                      {{"x", floats(Floats(10'000, 1), {2, 50, 100})},
                       {"s", Tensor::from(Integers{seed}, {})}})[0]);
  };
  const Floats kept = mask(cpu(), 0);
  const Floats next = mask(cpu(), 1);
  CHECK(std::ranges::count(kept, 4) + std::ranges::count(kept, 0) == 10'000);
  CHECK(std::abs(std::ranges::count(kept, 4) - 2500) < 150);
  for (const auto& [other, shift] : {std::pair(&kept, 1), {&kept, 100}, {&next, 0}, {&next, 100}}) {
    int both = 0;
    for (int i = 0; i < 10'000; ++i) both += kept[i] * (*other)[(i + shift) % 10'000] > 0 ? 1 : 0;
    CHECK(std::abs(both - 625) < 100);
  }
  for (const Backend& backend : backends()) {
    CHECK((mask(backend, 0) == kept));
    // The published first outputs of SplitMix64 for this seed.
    CHECK(run(backend, "random_bits(1234567, iota(2))", {})[0].to_vector<std::int64_t>() ==
          Integers{6457827717110365317, 3203168211198807973});
  }
}

TEST_CASE("an out-of-range index in a gradient op is an error") {
  for (const Backend& backend : backends()) {
    for (const char* text : {"index_add(x, i, x)", "cross_entropy_grad(sum(x, [1]), x, i)"})
      CHECK_FAILS(values(run(backend, text,
                             {{"x", floats({1, 2, 3, 4}, {2, 2})},
                              {"i", Tensor::from(Integers{0, 2}, {2})}})[0]),
                  "an index out of range");
  }
}

TEST_CASE("GPT-2 training matches the reference, and uses fused steps") {
  using namespace example;
  const gpt2::Config config(
      {{"vocab_size", 48}, {"n_positions", 16}, {"n_embd", 32}, {"n_head", 2}, {"n_layer", 1}});
  const std::vector<Tensor> ids{Tensor::random(DType::i64, {2, 8}, 0, 48),
                                Tensor::random(DType::i64, {2, 8}, 1, 48)};
  const auto make = [&](const Backend& backend, DType precision) {
    return MixedPrecisionTrainer(
        backend,
        gpt2::language_model(config, {.dropout = 0.1, .is_mixed = precision != DType::f32}),
        gpt2::next_token_loss, make_shared<AdamW>(),
        {.precision = precision, .learning_rate = 0.01});
  };
  const auto history = [&](MixedPrecisionTrainer& trainer) {
    Floats found;
    for (int step = 0; step < 4; ++step) {
      const StepMetrics metrics = trainer.train_step(ids);
      found.insert(found.end(), {metrics.gradient_norm(), metrics.loss()});
    }
    return found;
  };
  MixedPrecisionTrainer reference = make(oracle(), DType::f32);
  const Floats exact = history(reference);
  CHECK(exact[7] < exact[1] - 0.5);
  for (const Backend& backend : backends()) {
    for (const auto& [precision, limit] : {std::pair(DType::f32, 1e-4), {DType::f16, 1e-2}}) {
      MixedPrecisionTrainer trainer = make(backend, precision);
      CHECK_MESSAGE(max_abs_diff(history(trainer), exact) < limit, backend.name());
      if (backend.name() != "cpu" && !backend.name().starts_with("cuda")) continue;
      std::map<std::string, std::size_t> steps_with;
      for (const StepInfo& step : trainer.plan_for({ids[0].spec(), ids[1].spec()}).steps()) {
        const auto count = [&](const char* op) { return std::ranges::count(step.ops, op); };
        for (const std::string& op : step.ops) ++steps_with[op];
        // On cuda one step updates many tensors. A step with tanh computes the bias correction.
        if (count("where") >= 3 * count("sqrt") && count("tanh") == 0)
          steps_with["update"] += count("sqrt");
        if (step.ops[0] == "matmul" && count("gelu_tanh") + count("gelu_tanh_grad") > 0)
          ++steps_with["epilogue"];
      }
      CHECK(steps_with["update"] == trainer.weights().size());
      CHECK(steps_with["layer_norm_grad"] == 3);
      CHECK(steps_with["cross_entropy_grad"] == 1);
      if (backend.name() != "cpu" && precision == DType::f32) continue;
      CHECK(steps_with["attention_grad"] + steps_with["attention_grad_from_lse"] == 1);
      // The GPU libraries' activations may lose a NaN, and so are not used for training.
      CHECK(steps_with["epilogue"] == (backend.name() == "cpu" ? 2 : 0));
    }
  }
}

}  // namespace
}  // namespace test

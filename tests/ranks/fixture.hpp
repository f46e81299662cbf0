// Every rank runs these tests, in lockstep with the others.
#pragma once

#include "training/fixture.hpp"

namespace test {

constexpr ShardStrategy kStrategies[] = {ShardStrategy::full, ShardStrategy::grad_op,
                                         ShardStrategy::none};

inline const Ranks& ranks() {
  static const Ranks all(
      {{.plugin_paths =
            std::getenv("KBAY_TEST_RANK") == nullptr ? Names() : Names{plugin_path("folder")}},
       120});
  return all;
}

inline const Backend& joint() {
  const char* const name = std::getenv("KBAY_TEST_BACKEND");
  static const Backend backend = ranks().backend(name == nullptr ? "cpu" : name);
  return backend;
}

/// In a folder that all ranks see.
inline std::string shared_path(const std::string& name) {
  REQUIRE(std::getenv("KBAY_TEST_FOLDER") != nullptr);
  return std::getenv("KBAY_TEST_FOLDER") + ("/" + name);
}

constexpr std::int64_t kRowsOfRank = 3;

inline std::vector<Tensor> whole_batch(std::uint64_t seed) {
  return batch(seed, kRowsOfRank * ranks().size());
}

inline std::vector<Tensor> own_batch(std::uint64_t seed) {
  const Tensor x =
      whole_batch(seed)[0].view({kRowsOfRank, 4}, {}, ranks().rank() * kRowsOfRank * 4).to_host();
  return {x, x};
}

inline MixedPrecisionTrainer trainer_of(const std::shared_ptr<nn::Module>& model,
                                        TrainerOptions options) {
  const Backend backend = options.sharding ? joint() : cpu();
  const AdamWOptions adam{.weight_decay = 0.5, .decays = [](const std::string& name) {
                            return name.ends_with("weight");
                          }};
  return {backend, model, mse_loss, make_shared<AdamW>(adam), std::move(options)};
}

/// Checks sharded training against a single process that trains on the whole batch.
inline void follow(const std::shared_ptr<nn::Module>& model, TrainerOptions options,
                   float tolerance = 1e-5) {
  options.learning_rate = 0.01;
  MixedPrecisionTrainer sharded = trainer_of(model, options);
  options.sharding.reset();
  MixedPrecisionTrainer single = trainer_of(model, options);
  for (std::uint64_t step = 1; step <= 4; ++step) {
    const StepMetrics expected = single.train_step(whole_batch(step));
    const StepMetrics found = sharded.train_step(own_batch(step));
    CHECK(std::abs(found.loss() / expected.loss() - 1) <= tolerance);
    if (step % options.accumulation_steps == 0)
      CHECK(std::abs(found.gradient_norm() / expected.gradient_norm() - 1) <= tolerance);
  }
  CHECK(max_abs_diff(all_weights(sharded), all_weights(single)) <= tolerance * 10);
  CHECK(max_abs_diff(values(sharded.predict({own_batch(9)[0]})),
                     values(single.predict({own_batch(9)[0]}))) <= tolerance * 10);
}

inline std::shared_ptr<nn::Sequential> layers(int count, std::int64_t width) {
  std::vector<std::shared_ptr<nn::Module>> all;
  for (int i = 0; i < count; ++i)
    all.push_back(make_shared<nn::Linear>(i == 0 ? 4 : width, i + 1 == count ? 4 : width));
  return make_shared<nn::Sequential>(all);
}

}  // namespace test

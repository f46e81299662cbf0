#include "ranks/fixture.hpp"

namespace test {
namespace {

TEST_CASE("a sharded weight keeps its order, whatever rank counts save and load it") {
  struct Three : nn::Module {
    nn::Parameter weight = add_parameter("weight", {3});
    Value forward(nn::Trace& trace, const std::vector<Value>& x) const override {
      return sum(trace[weight] * x[0]);
    }
  };
  const auto make = [] {
    return MixedPrecisionTrainer(joint(), make_shared<Three>(), {},
                                 make_shared<Sgd>(SgdOptions{.momentum = 0.5}),
                                 {.learning_rate = 1, .sharding = ShardingOptions{}});
  };
  const auto file_of = [](int count) {
    return shared_path("three by " + std::to_string(count) + ".safetensors");
  };
  const Tensor x = floats({-12, -24, -36});
  MixedPrecisionTrainer first = make();
  first.train_step({x});
  first.save(file_of(ranks().size()));
  for (int count = ranks().size(); std::filesystem::exists(file_of(count)); ++count) {
    if (ranks().rank() == 0) std::printf("loading what %d saved\n", count);
    MixedPrecisionTrainer later = make();
    later.load(file_of(count));
    CHECK(max_abs_diff(all_weights(later), {12, 24, 36}) < 1e-5);
    later.train_step({x});
    CHECK(max_abs_diff(all_weights(later), {30, 60, 90}) < 1e-5);
  }
}

TEST_CASE("a checkpoint saved mid-accumulation resumes with any strategy, and unsharded") {
  const std::string path = shared_path("between.safetensors");
  std::vector<std::optional<ShardingOptions>> ways{
      std::nullopt, ShardingOptions{.policy = wrap::always(), .accumulate_locally = true}};
  for (const ShardStrategy strategy : kStrategies) ways.emplace_back(ShardingOptions{{strategy}});
  const auto make = [](const std::optional<ShardingOptions>& way) {
    return trainer_of(perceptron(),
                      {.learning_rate = 0.01, .accumulation_steps = 2, .sharding = way});
  };
  for (const auto& way : std::span(ways).subspan(1)) {
    MixedPrecisionTrainer saver = make(way);
    while (saver.steps() < 3) saver.train_step(own_batch(saver.steps()));
    saver.save(path, {{"mine", floats({7})}});
    saver.train_step(own_batch(3));
    for (const auto& other : ways) {
      MixedPrecisionTrainer loader = make(other);
      CHECK(values(loader.load(path).at("mine")) == Floats{7});
      loader.train_step(other ? own_batch(3) : whole_batch(3));
      CHECK(max_abs_diff(all_weights(loader), all_weights(saver)) < 1e-5);
    }
  }
}

TEST_CASE("a failure to save or load on one rank is an error on all, and changes nothing") {
  MixedPrecisionTrainer trainer = trainer_of(perceptron(), {.sharding = ShardingOptions{}});
  CHECK_FAILS(trainer.save(shared_path("no folder/a.safetensors")), "cannot write");
  trainer.save(shared_path("good.safetensors"));
  trainer.train_step(own_batch(0));
  const Floats before = all_weights(trainer);
  CHECK_FAILS(trainer.load(shared_path(ranks().rank() == ranks().size() - 1 ? "absent.safetensors"
                                                                            : "good.safetensors")),
              "absent.safetensors");
  CHECK(all_weights(trainer) == before);
}

TEST_CASE("sharded weights can be loaded one by one, gathered in f32, and written back") {
  const Tensor fine = floats({1.0001F, 2, 3, 4});
  MixedPrecisionTrainer trainer = trainer_of(
      perceptron(),
      {.read_weight = [&](const std::string& name) { return name == "3.bias" ? fine : Tensor(); },
       .sharding = ShardingOptions{{.parameter_type = DType::bf16}, wrap::always()}});
  trainer.with_weights({.on_host = true, .rank0_only = true}, [&](const NamedTensors& weights) {
    CHECK(weights.size() == (ranks().rank() == 0 ? 4 : 0));
    if (!weights.empty())
      CHECK((weights.at("3.bias").on_host() && values(weights.at("3.bias")) == values(fine)));
  });
  const auto clear = [](NamedTensors& weights) { weights["3.bias"] = floats(Floats(4)); };
  trainer.with_weights({}, clear);
  CHECK(values(trainer.weights().at("3.bias")) == values(fine));
  trainer.with_weights({.write_back = true}, clear);
  CHECK(values(trainer.weights().at("3.bias")) == Floats(4));
  CHECK_FAILS(trainer.with_weights({.rank0_only = true, .write_back = true}, clear), "every rank");
}

}  // namespace
}  // namespace test

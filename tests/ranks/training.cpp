#include "ranks/fixture.hpp"

namespace test {
namespace {

/// Tied, frozen and unused weights, recomputation, and modules without weights or inputs.
struct Awkward : nn::Module {
  struct Offset : nn::Module {
    nn::Parameter weight = add_parameter("weight", {4}, {0, 1});
    Value forward(nn::Trace& trace, const std::vector<Value>&) const override {
      return trace[weight];
    }
  };

  std::shared_ptr<nn::Linear> first = add_module("first", make_shared<nn::Linear>(4, 4));
  std::shared_ptr<nn::Module> middle = add_module("middle", perceptron());
  std::shared_ptr<nn::Linear> last = add_module("last", make_shared<nn::Linear>(4, 4));
  std::shared_ptr<nn::Module> offset = add_module("offset", make_shared<Offset>());
  std::shared_ptr<nn::Module> unused = add_module("unused", make_shared<nn::Linear>(3, 5));

  Awkward() {
    last->weight.tie(first->weight);
    middle->parameters()[0].second.freeze();
    middle->set_recomputed();
  }

  Value forward(nn::Trace& trace, const std::vector<Value>& x) const override {
    const Value twice = (*middle)(trace, (*middle)(trace, (*first)(trace, x)));
    return (*last)(trace, twice) + (*offset)(trace, std::vector<Value>());
  }
};

Names ops_of(MixedPrecisionTrainer& trainer) {
  Names ops;
  for (const StepInfo& step :
       trainer.plan_for({{DType::f32, {kRowsOfRank, 4}}, {DType::f32, {kRowsOfRank, 4}}}).steps())
    ops.push_back(step.ops[0]);
  return ops;
}

TEST_CASE("offloaded shards train like a single process" * doctest::test_suite("brief")) {
  follow(layers(2, 8), {.sharding = ShardingOptions{.policy = wrap::always(), .offload = true}});
  follow(layers(2, 8), {.accumulation_steps = 2,
                        .sharding = ShardingOptions{.offload = true, .accumulate_locally = true}});
}

TEST_CASE("every sharding strategy and wrap policy matches a single process") {
  const auto model = make_shared<Awkward>();
  for (const ShardStrategy strategy : kStrategies) {
    CAPTURE(strategy);
    for (const WrapPolicy& policy : {WrapPolicy(), wrap::always(), wrap::by_size(100)})
      follow(model, {.max_gradient_norm = 0.1, .sharding = ShardingOptions{{strategy}, policy}});
    for (const bool locally : {false, true})
      follow(model, {.accumulation_steps = 2,
                     .sharding = ShardingOptions{.settings = {strategy},
                                                 .policy = wrap::always(),
                                                 .accumulate_locally = locally}});
  }
  follow(model, {.sharding = ShardingOptions{
                     .by_hand = {{model->last, UnitSettings{ShardStrategy::grad_op}}},
                     .ignored = {model->middle},
                     .forward_prefetch = 0,
                     .backward_prefetch = 3}});
}

TEST_CASE("sharded training with f16 and bf16 units stays close to f32") {
  const auto model = layers(3, 8);
  const ShardingOptions mixed{
      .by_hand = {{model->children()[0].second, UnitSettings{.parameter_type = DType::f16}},
                  {model->children()[1].second,
                   UnitSettings{.parameter_type = DType::bf16, .reduction_type = DType::f32}}}};
  follow(model, {.loss_scaling = LossScalerOptions{.initial_scale = 64}, .sharding = mixed}, 1e-2);

  CHECK(trainer_of(model, {.sharding = mixed}).train_step(own_batch(1)).loss_scale() ==
        LossScalerOptions().initial_scale);
}

TEST_CASE("gradients are reduced in reduction_type") {
  const auto overflows = [](DType type) {
    MixedPrecisionTrainer trainer(joint(), make_shared<Gain>(), {}, make_shared<Sgd>(),
                                  {.sharding = ShardingOptions{{.reduction_type = type}}});
    return trainer.train_step({floats({1e6})}).overflow();
  };
  CHECK(overflows(DType::f16) == (ranks().size() > 1));
  CHECK(!overflows(DType::bf16));
}

TEST_CASE("if one rank overflows, all skip the step and halve the scale") {
  for (const ShardStrategy strategy : kStrategies) {
    MixedPrecisionTrainer trainer =
        trainer_of(perceptron(), {.precision = DType::f16,
                                  .loss_scaling = LossScalerOptions{.initial_scale = 8},
                                  .sharding = ShardingOptions{{strategy}, wrap::always()}});
    const Floats before = all_weights(trainer);
    std::vector<Tensor> own = own_batch(1);
    if (ranks().rank() == ranks().size() - 1) *static_cast<float*>(own[0].mutable_data()) = kInf;
    CHECK(trainer.train_step(own).overflow());
    CHECK(all_weights(trainer) == before);
    const StepMetrics next = trainer.train_step(own_batch(1));
    CHECK(next.gradients_valid());
    CHECK(next.loss_scale() == 4);
  }
}

TEST_CASE("a weight that two units share gets both gradients") {
  struct Both : nn::Module {
    std::shared_ptr<Gain> a = add_module("a", make_shared<Gain>());
    std::shared_ptr<Gain> b = add_module("b", make_shared<Gain>());
    Value forward(nn::Trace& trace, const std::vector<Value>& x) const override {
      return (*a)(trace, x[0] * 2) + (*b)(trace, x[0] * 3);
    }
  };
  const auto model = make_shared<Both>();
  model->b->weight.tie(model->a->weight);
  MixedPrecisionTrainer trainer(
      joint(), model, {}, make_shared<Sgd>(),
      {.learning_rate = 0.1, .sharding = ShardingOptions{.policy = wrap::always()}});
  trainer.train_step({floats({1})});
  CHECK(all_weights(trainer) == Floats{0.5});
  CHECK(values(trainer.predict({floats({1})})) == Floats{2.5});
}

TEST_CASE("batch norm statistics stay f32 among f16 units, and are averaged over the ranks") {
  const auto model =
      nn::sequential(make_shared<nn::BatchNorm>(1, 1e-5, 1), make_shared<nn::Linear>(1, 1));
  MixedPrecisionTrainer trainer = trainer_of(
      model,
      {.loss_scaling = LossScalerOptions{.initial_scale = 1},
       .sharding = ShardingOptions{{.parameter_type = DType::f16, .buffer_type = DType::f16}}});
  const auto shift = static_cast<float>(ranks().rank());
  CHECK(trainer.train_step({floats({shift - 1000, shift + 1000}, {2, 1}), floats({0, 0}, {2, 1})})
            .gradients_valid());
  const NamedTensors weights = trainer.weights();
  CHECK(values(weights.at("0.running_var")) == Floats{2e6});
  CHECK(values(weights.at("0.running_mean"))[0] == doctest::Approx((ranks().size() - 1) / 2.0));
}

TEST_CASE("each rank gets a different dropout mask") {
  if (ranks().size() == 1) return;
  const auto model = nn::sequential(make_shared<nn::Dropout>(), make_shared<Gain>());
  const auto loss = [&](std::optional<ShardingOptions> sharding) {
    const Tensor x = Tensor::random(DType::f32, {64}, 0);
    return trainer_of(model, {.sharding = std::move(sharding)})
        .train_step({x, floats(Floats(64))})
        .loss();
  };
  CHECK(loss(ShardingOptions{}) != doctest::Approx(loss({})).epsilon(1e-4));
}

TEST_CASE("prefetching all-gathers ahead, within its memory limit") {
  constexpr std::int64_t kWidth = 256;
  constexpr std::int64_t kLayerBytes = kWidth * kWidth * 4;
  const auto workspace = [](int count, const ShardingOptions& sharding) {
    const auto model = layers(count, kWidth);
    model->freeze();
    model->children()[0].second->freeze(false);
    const std::vector<Tensor> own = own_batch(0);
    return trainer_of(model, {.sharding = sharding})
        .plan_for({own[0].spec(), own[1].spec()})
        .workspace_bytes();
  };
  const auto layers_at_once = [&](int count, const ShardingOptions& sharding) {
    return workspace(count, sharding) / kLayerBytes;
  };
  const WrapPolicy each = wrap::always();
  if (ranks().size() == 1) {
    MixedPrecisionTrainer trainer =
        trainer_of(layers(4, 8), {.sharding = ShardingOptions{.policy = each}});
    CHECK(std::ranges::count(ops_of(trainer), "all_gather") == 0);
    return;
  }
  CHECK(layers_at_once(6, {.policy = each}) == 2);
  CHECK(layers_at_once(18, {.policy = each}) == 2);
  CHECK(layers_at_once(18, {.policy = each, .forward_prefetch = 0, .backward_prefetch = 0}) == 1);
  CHECK(layers_at_once(18, {.policy = each, .backward_prefetch = 3}) == 4);
  CHECK(layers_at_once(18, {.policy = each,
                            .forward_prefetch = 9,
                            .backward_prefetch = 9,
                            .max_prefetch_bytes = kLayerBytes * 5 / 2}) == 3);
  CHECK(layers_at_once(18, {{ShardStrategy::grad_op}, each}) == 16);
  CHECK(layers_at_once(18, {{ShardStrategy::grad_op, DType::bf16}, each}) == 8);

  MixedPrecisionTrainer trainer =
      trainer_of(layers(4, 8), {.sharding = ShardingOptions{.policy = each}});
  const Names ops = ops_of(trainer);
  CHECK(std::count(ops.begin(), std::ranges::find(ops, "matmul"), "all_gather") == 2);
}

TEST_CASE("local accumulation sends gradients only in the step that updates") {
  if (ranks().size() == 1) return;
  const auto reductions_in_first_step = [](bool locally) {
    int count = 0;
    const PlanOptions plan{.accept = [&](const StepInfo& step) {
      count += step.ops[0] == "reduce_scatter" ? 1 : 0;
      return true;
    }};
    trainer_of(perceptron(), {.accumulation_steps = 2,
                              .plan = plan,
                              .sharding = ShardingOptions{.accumulate_locally = locally}})
        .train_step(own_batch(0));
    return count;
  };
  CHECK(reductions_in_first_step(false) > 0);
  CHECK(reductions_in_first_step(true) == 0);
}

}  // namespace
}  // namespace test

#include "training/fixture.hpp"

namespace test {
namespace {

/// The parameter counts are: "0" 20, "1.0" 80, "1.3" 68 and "2" 8.
std::shared_ptr<nn::Sequential> tree() {
  return nn::sequential(make_shared<nn::Linear>(4, 4), perceptron(), make_shared<nn::BatchNorm>(4));
}

std::vector<ShardUnit> units_of(const std::shared_ptr<nn::Module>& model,
                                const ShardingOptions& sharding, DType precision = DType::f32) {
  return MixedPrecisionTrainer(cpu(), model, mse_loss, make_shared<AdamW>(),
                               {.precision = precision, .sharding = sharding})
      .units();
}

Names names_of(const std::vector<ShardUnit>& units) {
  Names names;
  for (const ShardUnit& unit : units) names.push_back(unit.name);
  std::ranges::sort(names);
  return names;
}

TEST_CASE("each wrap policy creates the expected shard units") {
  const auto model = tree();
  const auto names = [&](const WrapPolicy& policy) {
    return names_of(units_of(model, {.policy = policy}));
  };
  CHECK(names({}) == Names{""});
  CHECK(names(wrap::always()) == Names{"0", "1.0", "1.3", "2"});
  CHECK(names(wrap::by_size(80)) == Names{"", "1.0"});
  CHECK(names(wrap::by_size(81)) == Names{"", "1"});
  CHECK(names(wrap::by_class<nn::Sequential, nn::BatchNorm>()) == Names{"", "1", "2"});
  CHECK(names(wrap::any_of({wrap::by_size(80), wrap::by_class<nn::BatchNorm>()})) ==
        Names{"", "1.0", "2"});
  CHECK(names_of(units_of(model, {.by_hand = {{model->children()[0].second}}})) == Names{"", "0"});
}

TEST_CASE("a wrap policy's settings apply to its units, and ignored modules are not sharded") {
  const auto model = tree();
  const WrapPolicy policy = [](const WrapCandidate& candidate) {
    candidate.settings.strategy = ShardStrategy::grad_op;
    return candidate.name == "0" || candidate.name == "1.0";
  };
  const std::vector<ShardUnit> units =
      units_of(model, {.policy = policy, .ignored = {model->children()[1].second}});
  REQUIRE(names_of(units) == Names{"", "0", "1"});
  CHECK(units[0].settings.strategy == ShardStrategy::grad_op);
  CHECK(units[1].settings.strategy == ShardStrategy::none);
  CHECK(units[1].parameters == Names{"1.0.weight", "1.0.bias", "1.3.weight", "1.3.bias"});
  CHECK(units[2].settings.strategy == ShardStrategy::full);
  CHECK(to_string(units).find("\n0       grad-op   f32      f32        f32      20 ") !=
        std::string::npos);
}

TEST_CASE("the classes in stays_f32 get f32 units in mixed precision") {
  const std::vector<ShardUnit> units = units_of(tree(), {{.parameter_type = DType::bf16}});
  REQUIRE(names_of(units) == Names{"", "2"});
  CHECK(units[1].settings.parameter_type == DType::f32);
  CHECK(names_of(units_of(tree(), {.stays_f32 = wrap::by_class<nn::Linear>()}, DType::f16)) ==
        Names{"", "0", "1.0", "1.3"});
}

TEST_CASE("frozen weights need no gradient memory, and a tied weight goes to the parent unit") {
  const auto first = make_shared<nn::Linear>(16, 16, false);
  const auto second = make_shared<nn::Linear>(16, 16);
  second->weight.tie(first->weight);
  const auto model = nn::sequential(first, second);
  CHECK(units_of(model, {.policy = wrap::always()}).back().parameters == Names{"0.weight"});
  first->freeze();
  CHECK(units_of(model, {})[0].bytes_per_rank == 256 * 4 + 16 * 16);
}

TEST_CASE("wrapping a module twice is an error") {
  const auto model = tree();
  const auto child = model->children()[1].second;
  CHECK_FAILS(units_of(model, {.by_hand = {{child}, {child}}}), "'1' is wrapped twice");
  CHECK_FAILS(units_of(model, {.policy = wrap::always(), .by_hand = {{child}}}), "by the policy");
  CHECK_FAILS(units_of(model, {.by_hand = {{model}}}), "the root is wrapped twice");
  CHECK_FAILS(units_of(model, {.by_hand = {{child->children()[0].second}}, .ignored = {child}}),
              "'1.0' is both wrapped and ignored");
  CHECK_FAILS(units_of(model, {.ignored = {tree()}}), "not in the model");
  CHECK_FAILS(units_of(model, {{.reduction_type = DType::i32}}), "f32, f16 or bf16");
}

TEST_CASE("sharding on one rank is bitwise equal to no sharding") {
  const auto weights_after = [](const std::optional<ShardingOptions>& sharding) {
    MixedPrecisionTrainer trainer(cpu(), perceptron(0.5), mse_loss, make_shared<AdamW>(),
                                  {.sharding = sharding});
    while (trainer.steps() < 3) trainer.train_step(batch(trainer.steps()));
    return all_weights(trainer);
  };
  CHECK(weights_after(ShardingOptions{.policy = wrap::always()}) == weights_after({}));
}

TEST_CASE("offload is refused on a device that cannot access host memory") {
  CHECK_FAILS(MixedPrecisionTrainer(sim(), perceptron(), mse_loss, make_shared<Sgd>(),
                                    {.sharding = ShardingOptions{.offload = true}}),
              "cannot work on the host's memory");
}

}  // namespace
}  // namespace test

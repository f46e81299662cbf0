#include <csignal>

#include "ranks/fixture.hpp"

namespace test {
namespace {

/// Small integers, whose sums are exact in every dtype.
Floats list_of(int rank, std::int64_t count) {
  Floats list(count);
  for (std::int64_t i = 0; i < count; ++i)
    list[i] = static_cast<float>((i * 7 + i / 1000 + rank * 3) % 23);
  return list;
}

void check_collectives(DType type, std::int64_t part) {
  CAPTURE(part);
  const int size = ranks().size();
  const std::int64_t count = part * size;
  Floats gathered;
  Floats sum(part);
  for (int rank = 0; rank < size; ++rank) {
    const Floats list = list_of(rank, count);
    gathered.insert(gathered.end(), list.begin(), list.end());
    for (std::int64_t i = 0; i < part; ++i) sum[i] += list[ranks().rank() * part + i];
  }
  const std::vector<Tensor> results = joint().compile([&](const Value& x) {
    const std::vector parts{slice(x, 0, 0, count / 3), slice(x, 0, 0, 0), slice(x, 0, count / 3)};
    return std::vector{all_gather(parts, size), reduce_scatter(parts, size)};
  })(joint().upload(floats(list_of(ranks().rank(), count)).to_host(type)));
  CHECK((values(results[0]) == gathered));
  CHECK((values(results[1]) == sum));
}

TEST_CASE("collectives take several operands of any length and dtype" *
          doctest::test_suite("brief")) {
  for (const DType type : {DType::f64, DType::f32, DType::f16, DType::bf16}) {
    for (const std::int64_t part : {1, 37}) check_collectives(type, part);
  }
  check_collectives(DType::f32, 600'001);
}

TEST_CASE("collectives read views in row-major order, also with autotuning on") {
  const auto function =
      joint().compile([](const Value& x) { return all_gather({transpose(x)}, ranks().size()); },
                      {.tune = true, .race_seconds = 0});
  const Tensor gathered = function(joint().upload(floats({1, 2, 3, 4}, {2, 2})));
  CHECK(values(gathered.view({4}, {}, gathered.size() - 4)) == Floats{1, 3, 2, 4});
}

TEST_CASE("a collective with the wrong number of ranks is refused") {
  const Graph graph = Graph::parse("x: f32[10]; y = all_gather(x, ranks=77)");
  CHECK_FAILS(joint().plan(graph), "it is for 77 ranks");
  CHECK_FAILS(cpu().plan(graph), "needs a backend from kbay::Ranks");
  CHECK_FAILS(Graph::parse("x: f32[10]; y = reduce_scatter(x, ranks=3)"),
              "do not make 3 equal parts");
}

TEST_CASE("initializing Ranks does not change signal handlers") {
  struct sigaction after{};
  const Ranks& all = ranks();
  sigaction(SIGHUP, nullptr, &after);
  CHECK(after.sa_handler == SIG_DFL);
  CHECK(all.local_rank() == all.rank());
}

TEST_CASE("a mismatch between ranks is an error on all of them, and is recoverable") {
  if (ranks().size() == 1) return;
  const bool is_odd_one = ranks().rank() == ranks().size() - 1;
  const ShardingOptions sharding{.policy = wrap::always()};
  CHECK_FAILS(trainer_of(layers(is_odd_one ? 3 : 2, 8), {.sharding = sharding}),
              "the ranks differ");
  CHECK_FAILS(trainer_of(layers(2, 8), {.seed = is_odd_one ? 1U : 0U, .sharding = sharding}),
              "values of 0.weight");

  CHECK_FAILS(
      trainer_of(layers(2, 8), {.max_gradient_norm = is_odd_one ? 1 : 2, .sharding = sharding}),
      "clipping at 1");

  struct Fickle : nn::Module {
    bool swaps = false;
    std::shared_ptr<nn::Module> first = add_module("first", layers(1, 4));
    std::shared_ptr<nn::Module> second = add_module("second", layers(1, 4));
    Value forward(nn::Trace& trace, const std::vector<Value>& x) const override {
      return swaps ? (*second)(trace, (*first)(trace, x)) : (*first)(trace, (*second)(trace, x));
    }
  };
  const auto model = make_shared<Fickle>();
  model->swaps = is_odd_one;
  MixedPrecisionTrainer trainer = trainer_of(model, {.sharding = sharding});
  const Floats before = all_weights(trainer);
  CHECK_FAILS(trainer.train_step(own_batch(1)), "where rank 0 has\n  all_gather");
  CHECK_FAILS(is_odd_one ? trainer.save(shared_path("never.safetensors")) : void(trainer.weights()),
              "the saving of a checkpoint");
  CHECK_FAILS(trainer.set_learning_rate(is_odd_one ? 1 : 2), "the learning rate 1");
  CHECK(all_weights(trainer) == before);
}

}  // namespace
}  // namespace test

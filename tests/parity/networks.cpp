// The examples' networks, small and with random weights, on every backend.
#include <cmath>

#include "common/network.hpp"
#include "gpt2/model.hpp"
#include "resnet/model.hpp"
#include "support/support.hpp"

namespace test {
namespace {

using namespace example;

NamedTensors random_weights(const Graph& graph, double gain) {
  NamedTensors weights;
  for (const Port& port : graph.inputs()) {
    if (!port.spec.constant) continue;
    const Shape& shape = port.spec.shape;
    Floats noise = values(Tensor::random(DType::f32, shape, weights.size()));
    const double terms = static_cast<double>(noise.size()) / static_cast<double>(shape[0]);
    for (float& value : noise) value *= static_cast<float>(gain / std::sqrt(terms));
    weights[port.name] = floats(noise, shape);
  }
  return weights;
}

double relative_error(const Floats& actual, std::span<const float> exact) {
  REQUIRE(actual.size() == exact.size());
  double errors = 0;
  double sizes = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    errors += std::pow(actual[i] - exact[i], 2);
    sizes += std::pow(exact[i], 2);
  }
  return std::sqrt(errors / sizes);
}

TEST_CASE("GPT-2 logits match the reference, for a whole sequence and token by token") {
  constexpr std::int64_t kWords = 50;
  const gpt2::Config config(
      {{"vocab_size", kWords}, {"n_positions", 16}, {"n_embd", 32}, {"n_head", 2}, {"n_layer", 2}});
  const Tensor ids = Tensor::random(DType::i64, {1, 8}, 0, kWords);
  const Graph whole = gpt2::build(config, {1, 8}, DType::f32);
  const NamedTensors weights = random_weights(whole, 0.7);
  const Floats exact = values(Network(oracle(), {whole}, weights).run(0, gpt2::inputs_at(0, ids)));

  for (const Backend& backend : backends()) {
    for (const auto& [dtype, limit] : {std::pair(DType::f32, 1e-5), {DType::f16, 5e-3}}) {
      Network network(backend,
                      {gpt2::build(config, {1, 8}, dtype), gpt2::build(config, {1, 3, 12}, dtype),
                       gpt2::build(config, {1, 1, 12}, dtype)},
                      weights);
      CHECK(relative_error(values(network.run(0, gpt2::inputs_at(0, ids))), exact) < limit);
      for (std::int64_t last = 2; last < 8; ++last) {
        const Tensor logits =
            last == 2 ? network.run(1, gpt2::inputs_at(0, ids.view({1, 3})))
                      : network.run(2, gpt2::inputs_at(last, ids.view({1, 1}, {}, last).to_host()));
        CHECK_MESSAGE(
            relative_error(values(logits), std::span(exact).subspan(last * kWords, kWords)) < limit,
            backend.name(), " ", last);
      }
    }
  }
}

// "heavy" because it takes a minute on the GPU simulator or under emulation.
TEST_CASE("ResNet-18 logits match the reference" * doctest::test_suite("heavy")) {
  const Tensor images = Tensor::random(DType::f32, {1, 3, 40, 33}, 0);
  const auto graph = [&](DType dtype) {
    return resnet::build(resnet::Config({{"architecture", "resnet18"}, {"num_classes", 10}}),
                         images.shape(), dtype);
  };
  const NamedTensors weights = random_weights(graph(DType::f32), 1);
  const Floats exact =
      values(Network(oracle(), {graph(DType::f32)}, weights).run(0, {{"images", images}}));
  for (const Backend& backend : backends()) {
    if (backend.name() == "reference" || backend.name() == "sim:0") continue;
    for (const auto& [dtype, limit] : {std::pair(DType::f32, 1e-5), {DType::f16, 5e-3}})
      CHECK(relative_error(
                values(Network(backend, {graph(dtype)}, weights).run(0, {{"images", images}})),
                exact) < limit);
  }
}

}  // namespace
}  // namespace test

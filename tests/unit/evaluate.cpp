#include "support/support.hpp"

namespace test {
namespace {

TEST_CASE("evaluate computes arithmetic on shapes without a plan") {
  Graph graph;
  const Value sizes = graph.input("sizes", {DType::i64, {3}});
  const NamedTensors given{{"sizes", Tensor::from<std::int64_t>({2, 7, 5}, {3})}};
  const Value merged = concat(slice(sizes, 0, 0, 1), prod(slice(sizes, 0, 1, 3), {0}, true));
  CHECK(evaluate(merged, given).value().to_vector<std::int64_t>() == Integers{2, 35});
  const Value halves = floor_divide(index_select(flip(sizes, {0}), arange(graph, 0, 2, 1)), 2);
  CHECK(evaluate(halves, given).value().to_vector<std::int64_t>() == Integers{2, 3});
  CHECK(values(evaluate(sqrt(cast(sizes + 2, DType::f32)), given).value()) ==
        Floats{2, 3, std::sqrt(7.0F)});
}

TEST_CASE("evaluate declines a missing input, a large tensor and a matmul") {
  Graph graph;
  CHECK_FALSE(evaluate(graph.input("x", {DType::f32, {2}}) + 1));
  CHECK(evaluate(sum(arange(graph, 0, 64, 1))).value().to_vector<std::int64_t>() == Integers{2016});
  CHECK_FALSE(evaluate(sum(arange(graph, 0, 65, 1))));
  CHECK_FALSE(evaluate(matmul(ones(graph, {2, 2}), ones(graph, {2, 2}))));
}

}  // namespace
}  // namespace test

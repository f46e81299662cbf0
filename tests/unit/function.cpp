#include <future>

#include "support/support.hpp"

namespace test {
namespace {

TEST_CASE("a function plans once for each signature") {
  int traces = 0;
  const auto layer = cpu().compile([&](const Value& x, const Value& w, const Value& b) {
    ++traces;
    return relu(matmul(x, w) + b);
  });
  const Tensor w = floats({1, 0, 0, -1}, {2, 2});
  const Tensor b = floats({1, 1});
  layer.warm({{DType::f32, {1, 2}}, {DType::f32, {2, 2}}, {DType::f32, {2}}});
  CHECK(values(layer(floats({2, 3}, {1, 2}), w, b)) == Floats{3, 0});
  CHECK(values(layer(floats({4, -3}, {1, 2}), w, b)) == Floats{5, 4});
  CHECK(traces == 1);
  CHECK(values(layer(floats({2, 3}, {1, 2}), w.as_constant(), b)) == Floats{3, 0});
  CHECK(traces == 2);
  CHECK_FAILS(layer(w, b), "takes 3 tensor(s), and got 2");
  CHECK_FAILS(layer(b, w, b), "2D+");
}

TEST_CASE("one shape dense, strided, misaligned and in another type") {
  for (const Backend& backend : {cpu(), sim()}) {
    const auto both =
        backend.compile([](const Value& x) { return std::vector{x + 1, sum(x, {0})}; });
    const Tensor memory = backend.upload(floats({0, 1, 2, 3, 4}));
    CHECK(values(both(memory.view({2, 2}))[1]) == Floats{2, 4});
    CHECK(values(both(memory.view({2, 2}, {1, 2}))[1]) == Floats{1, 5});
    CHECK(values(both(memory.view({2, 2}, {}, 1))[1]) == Floats{4, 6});
    CHECK(values(both(backend.upload(memory.to_host(DType::i32)).view({2, 2}))[0]) ==
          Floats{1, 2, 3, 4});
  }
}

TEST_CASE("planning one signature blocks no other") {
  std::promise<void> tracing;
  std::promise<void> other_done;
  const auto function = cpu().compile([&](const Value& x) {
    if (x.shape()[0] == 1) {
      tracing.set_value();
      CHECK((other_done.get_future().wait_for(std::chrono::seconds(60)) ==
             std::future_status::ready));
    }
    return -x;
  });
  auto slow = std::async(std::launch::async, [&] { return values(function(floats({1}))); });
  tracing.get_future().wait();
  CHECK(values(function(floats({1, 2}))) == Floats{-1, -2});
  other_done.set_value();
  CHECK(slow.get() == Floats{-1});
}

}  // namespace
}  // namespace test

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
  CHECK_FAILS(layer(floats({1}, {}), w, b), "1D+");
}

TEST_CASE("a function handles dense, strided and misaligned inputs and other dtypes") {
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

TEST_CASE("a function captures tensors, and takes its weights by name") {
  for (const Backend& backend : {cpu(), sim()}) {
    const Tensor shift = floats({10, 20});
    const Tensor total = backend.upload(floats({0, 0}));
    const auto layer =
        backend.compile({{"scale", floats({2, 3})}, {"unused", floats({1})}}, [&](const Value& x) {
          const Value y = x * weight("scale") + capture(shift) - weight("scale");
          (void)overwrite(capture(total, "total"), capture(total) + sum(y, {0}));
          return y;
        });
    CHECK(values(layer(backend.upload(floats({1, 2}, {1, 2})))) == Floats{10, 23});
    CHECK(values(layer(backend.upload(floats({1, 1, 1, 1}, {2, 2})))) == Floats{10, 20, 10, 20});
    CHECK(values(total) == Floats{30, 63});
    const Plan plan = layer.plan_for({{DType::f32, {1, 2}}});
    CHECK(plan.inputs().size() == 4);
    CHECK(std::ranges::find(plan.inputs(), "scale", &Port::name)->spec.constant);
  }
  const auto misspelled = cpu().compile({{"fc.weight", floats({1})}},
                                        [](const Value& x) { return x * weight("fc.w"); });
  CHECK_FAILS(misspelled(floats({1})), "no weight 'fc.w'; the nearest name is 'fc.weight'");
  CHECK_FAILS(capture(floats({1})), "only in the body of a compiled function");
}

TEST_CASE("a function caches at most max_cached_plans plans") {
  int traces = 0;
  const auto negate =
      cpu().compile([&](const Value& x) { return ++traces, -x; }, {.max_cached_plans = 2});
  for (const std::int64_t size : {1, 2, 1, 3, 1, 2}) negate.warm({{DType::f32, {size}}});
  CHECK(traces == 4);
  CHECK_FAILS(cpu().compile([](const Value& x) { return x; }, {.max_cached_plans = 0}),
              "at least 1");
}

TEST_CASE("a shape error names the input, and the scopes and the modules that it is in") {
  const int line = __LINE__;
  const auto layer = cpu().compile({{"fc.weight", floats({1, 2, 3}, {1, 3})}}, [](const Value& x) {
    const ErrorScope scope("layer 7");
    return matmul(x, transpose(weight("fc.weight")));
  });
  const std::string error = error_of([&] { layer(floats({1, 2}, {1, 2})); });
  CHECK_MESSAGE(
      error.find("operand 2 is from the input 'fc.weight', f32[1,3]") != std::string::npos, error);
  CHECK(error.find("in layer 7, at " __FILE__ ":" + std::to_string(line + 2)) != std::string::npos);
  CHECK(error.find("in the compiled function, at " __FILE__) != std::string::npos);

  const auto inner = std::make_shared<nn::Sequential>(
      std::vector<std::shared_ptr<nn::Module>>{std::make_shared<nn::Linear>(3, 2, false)});
  const nn::Sequential model({inner});
  Graph graph;
  nn::Trace trace(model, {graph.input("w", {DType::f32, {2, 3}})});
  CHECK_FAILS(model(trace, graph.input("x", {DType::f32, {1, 5}})), "in the module '0.0'");
}

TEST_CASE("a bad index in a function names the op and its limit") {
  const auto body = [](const Value& ids, const Value& places) {
    return gather(embedding(weight("table"), ids), places, 1);
  };
  const NamedTensors weights{{"table", Tensor::random(DType::f32, {50, 8}, 0)}};
  const auto error_on = [&](const Backend& backend, std::int64_t id, std::int64_t place) {
    return error_of([&] {
      backend.compile(weights, body)(backend.upload(Tensor::from(Integers{id}, {1})),
                                     backend.upload(Tensor::from(Integers{place}, {1, 1})));
      backend.synchronize();
    });
  };
  const std::string embedding =
      "embedding, as index_select(f32[50,8], i64[1]) takes 0 to 49, from the input 'argument0'";
  const std::string gather =
      "gather, as index_select(i64[8], i64[1]) takes 0 to 7, from the input 'argument1'";
  const std::string start = ": a kernel met an index out of range\n  ";
  CHECK(error_on(cpu(), 49, 7).empty());
  CHECK(error_on(cpu(), 50, 0) == "cpu" + start + embedding);
  CHECK(error_on(cpu(), 0, 8) == "cpu" + start + gather);
  CHECK(error_on(sim(), 0, -1) == "sim:0" + start + embedding + "\n  " + gather);
}

TEST_CASE("a KV cache takes a position for each sequence, and is written in place") {
  const char* const text =
      "new = overwrite(cache, index_copy(cache, position, k, axis=2));"
      "y = attention(k, new, new, length=reshape(position, [2]) + 1)";
  const Tensor cache = floats(Floats(12, 0), {2, 2, 3, 1});
  NamedTensors inputs{{"cache", cache},
                      {"k", floats({1, 2, 3, 4}, {2, 2, 1, 1})},
                      {"position", Tensor::from(Integers{0, 2}, {2, 1})}};
  CHECK(values(run(cpu(), text, inputs)[0])[1] == 2);
  CHECK(values(cache) == Floats{1, 0, 0, 2, 0, 0, 0, 0, 3, 0, 0, 4});
  inputs["position"] = Tensor::from(Integers{3, 1}, {2, 1});
  CHECK_FAILS(run(cpu(), text, inputs), "takes 0 to 2");
  CHECK(values(cache) == Floats{1, 0, 0, 2, 0, 0, 0, 3, 3, 0, 4, 4});

  const Plan large = cpu().plan(Graph::parse(
      std::string("cache: f32[2,8,4096,64]; k: f32[2,8,1,64]; position: i64[2,1]; ") + text));
  CHECK(large.workspace_bytes() < 1 << 20);
}

TEST_CASE("planning one signature does not block calls with another") {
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

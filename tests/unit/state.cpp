// In-place state, on the host and on the simulated device.
#include <cmath>

#include "support/support.hpp"

namespace test {
namespace {

struct Row {
  const char* graph;
  Floats a;  // expected values after the run
  Floats b;
  Floats y;
};

TEST_CASE("every reader of overwritten state sees its old values") {
  const Row rows[] = {
      {"overwrite(a, a + b); y = a * 2", {11, 22, 33, 44}, {10, 20, 30, 40}, {2, 4, 6, 8}},
      {"n = overwrite(a, a + 1); y = n * a", {2, 3, 4, 5}, {10, 20, 30, 40}, {2, 6, 12, 20}},
      {"n = overwrite(a, a + 1); y = n @ a", {2, 3, 4, 5}, {10, 20, 30, 40}, {11, 16, 19, 28}},
      {"overwrite(a, b); overwrite(b, a); y = a", {10, 20, 30, 40}, {1, 2, 3, 4}, {1, 2, 3, 4}},
      {"overwrite(a, transpose(a)); y = b", {1, 3, 2, 4}, {10, 20, 30, 40}, {10, 20, 30, 40}},
      {"y = overwrite(a, a @ a)", {7, 10, 15, 22}, {10, 20, 30, 40}, {7, 10, 15, 22}},
      {"y = a - slice(a, axis=0, stop=1); overwrite(a, y); overwrite(b, y); return y",
       {0, 0, 2, 2},
       {0, 0, 2, 2},
       {0, 0, 2, 2}},
      {"y = copy(a); overwrite(a, y + 1); return y", {2, 3, 4, 5}, {10, 20, 30, 40}, {1, 2, 3, 4}},
      {"p, y, ok = unscale(a, b, 2); overwrite(b, p); return y",
       {1, 2, 3, 4},
       {0.5, 1, 1.5, 2},
       {5, 10, 15, 20}},
      {"p, y, ok = unscale(a, a, 2); overwrite(a, p); return y",
       {0.5, 1, 1.5, 2},
       {10, 20, 30, 40},
       {0.5, 1, 1.5, 2}},
      {"overwrite(a, a + 1) * 2", {2, 3, 4, 5}, {10, 20, 30, 40}, {4, 6, 8, 10}},
      {"overwrite(a, 0); y = reshape(transpose(a), shape=[4])",
       {0, 0, 0, 0},
       {10, 20, 30, 40},
       {1, 3, 2, 4}},
  };
  for (const Backend& backend : {cpu(), sim(), oracle()}) {
    for (const Row& row : rows) {
      INFO(backend.name(), ": ", std::string(row.graph));
      const Tensor a = backend.upload(floats({1, 2, 3, 4}, {2, 2}));
      const Tensor b = backend.upload(floats({10, 20, 30, 40}, {2, 2}));
      CHECK(values(run(backend, row.graph, {{"a", a}, {"b", b}})[0]) == row.y);
      CHECK(values(a) == row.a);
      CHECK(values(b) == row.b);
    }
  }
}

TEST_CASE("readers are scheduled first, so that state is updated in place") {
  for (const Backend& backend : {cpu(), sim()}) {
    const Plan plan = backend.plan(
        Graph::parse("w: f32[500,500]; g: f32[500,500]; overwrite(w, w - g); y = sum(w)"));
    REQUIRE(plan.steps().size() == 2);
    CHECK(plan.steps()[0].ops == Names{"sum"});
    CHECK(plan.workspace_bytes() < 500 * 500);
  }
}

TEST_CASE("gradients are unscaled in place, in one step") {
  const Plan plan =
      cpu().plan(Graph::parse("a: f32[99]; b: f16[9,9] strides [1,9]; p, q, ok = unscale(a, b, 2); "
                              "overwrite(a, p); overwrite(b, q)"));
  CHECK(engines_of(plan) == Names{"cpu/unscale"});
  CHECK(plan.workspace_bytes() == 0);
}

TEST_CASE("a false predicate leaves state bit-identical") {
  for (const Backend& backend : {cpu(), sim()}) {
    const Tensor w = backend.upload(floats({-0.0F, 1e-42F, 3}));
    const Tensor count = backend.upload(Tensor::from<std::int64_t>({7}, {}));
    const auto step = [&](float gradient) {
      run(backend,
          "g2, ok = unscale(g, 2); overwrite(w, where(ok, w - g2, w)); overwrite(n, where(ok, n + "
          "1, n))",
          {{"w", w}, {"n", count}, {"g", floats({2, 0, gradient})}});
    };
    step(kNaN);
    CHECK(std::signbit(values(w)[0]));
    CHECK(values(w) == Floats{0, 1e-42F, 3});
    CHECK(values(count) == Floats{7});
    step(4);
    CHECK(values(w) == Floats{-1, 1e-42F, 1});
    CHECK(values(count) == Floats{8});
  }
}

TEST_CASE("the output of overwrite must be bound to the overwritten input") {
  const Plan plan = cpu().plan(Graph::parse("s: f32[2]; t: f32[2]; y = overwrite(s, s + t)"));
  Context context(plan);
  const Tensor s = floats({1, 2});
  CHECK_FAILS(plan.run(context, {s, floats({1, 1})}, {floats({0, 0})}),
              "pass the same tensor for both");
  CHECK_FAILS(plan.run(context, {s, s}, {s}), "overlap");
  CHECK_FAILS(plan.run(context, {s.as_constant(), floats({1, 1})}, {s}), "read-only");
  CHECK(values(s) == Floats{1, 2});
}

}  // namespace
}  // namespace test

// Tests against hand-computed results, which check the reference backend too.
#include <cmath>
#include <numbers>

#include "support/support.hpp"

namespace test {
namespace {

bool same(const Floats& a, const Floats& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](float x, float y) { return x == y || (std::isnan(x) && std::isnan(y)); });
}

template <class Body>
void on_each_backend(Body body) {
  for (const Backend& backend : backends()) {
    INFO(backend.name());
    body([&](const std::string& text, const NamedTensors& inputs) {
      return run(backend, text, inputs);
    });
  }
}

TEST_CASE("GELU is correct for extreme inputs, in full vectors and in the tail") {
  Floats x;
  Floats expected;
  for (int copy = 0; copy < 7; ++copy) {
    x.insert(x.end(), {-kInf, kInf, kNaN, -20, 20, -1e20F});
    expected.insert(expected.end(), {0, kInf, kNaN, 0, 20, 0});
  }
  on_each_backend([&](auto run) {
    for (const std::string op : {"gelu", "gelu_tanh"}) {
      CHECK(same(values(run(op + "(x)", {{"x", floats(x)}})[0]), expected));
      CHECK(same(values(run(op + "(x * 1 + 0)", {{"x", floats(x)}})[0]), expected));
      CHECK(values(run(op + "(x)", {{"x", floats({300, -300}).to_host(DType::f16)}})[0]) ==
            Floats{300, 0});
    }
  });
}

TEST_CASE("on cpu, GELU has no systematic error, and keeps the size of its tiny values") {
  constexpr int kCount = 1024;
  for (int eighths = -96; eighths < 24; ++eighths) {
    const float start = static_cast<float>(eighths) / 8;
    Floats x;
    for (int i = 0; i < kCount; ++i) x.push_back(start + static_cast<float>(i) / (8 * kCount));
    const Floats found = values(run(cpu(), "gelu(x)", {{"x", floats(x)}})[0]);
    double error = 0;
    double size = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      const double exact = 0.5 * x[i] * std::erfc(-x[i] / std::numbers::sqrt2);
      error += (found[i] - exact) / kCount;
      size += std::abs(exact) / kCount;
    }
    CAPTURE(start);
    CHECK(std::abs(error) < std::min(1.2e-7 * (std::abs(start) + 0.125), 0.06 * size));
  }
}

TEST_CASE("exact GELU and tanh GELU are never substituted for each other") {
  on_each_backend([](auto run) {
    const NamedTensors inputs{{"x", floats({-2.7F}, {1, 1})}, {"one", floats({1}, {1, 1})}};
    for (const std::string argument : {"(x)", "(x @ one)"}) {
      CHECK(std::abs(values(run("gelu" + argument, inputs)[0])[0] + 0.009361) < 1e-6);
      CHECK(std::abs(values(run("gelu_tanh" + argument, inputs)[0])[0] + 0.008888) < 1e-6);
    }
  });
}

TEST_CASE("on cpu, elementary functions of f64 are exact where the result is a short number") {
  const NamedTensors inputs{{"x", Tensor::from<double>({3, -7, 10, 2.25, 0.1}, {5})},
                            {"n", Tensor::from<double>({6, 3, -1, 0.5, 1}, {5})}};
  const auto result = [&](const char* text) {
    return run(cpu(), text, inputs)[0].to_vector<double>();
  };
  CHECK(result("pow(x, n)") == std::vector<double>{729, -343, 0.1, 1.5, 0.1});
  CHECK(result("cos(x * 0) + exp(n * 0) + cosh(n * 0) + tanh(abs(x) * 1e3)") ==
        std::vector<double>(5, 4));
}

TEST_CASE("on cpu, equal short rows have equal sums") {
  Floats rows;
  for (int row = 0; row < 70; ++row) rows.insert(rows.end(), {1e8F, 1, -1e8F});
  CHECK(values(run(cpu(), "sum(x, 1)", {{"x", floats(rows, {70, 3})}})[0]) == Floats(70, 1));
}

TEST_CASE("matmul matches hand-computed results") {
  on_each_backend([](auto run) {
    CHECK(values(run("a @ b", {{"a", floats({1, 2, 3, 4}, {2, 2})},
                               {"b", floats({5, 6, 7, 8}, {2, 2})}})[0]) == Floats{19, 22, 43, 50});
    CHECK(run("a @ b", {{"a", Tensor::random(DType::f32, {3, 4}, 0)},
                        {"b", Tensor::random(DType::f32, {2, 4, 5}, 1)}})[0]
              .shape() == Shape{2, 3, 5});
    CHECK(values(run("a @ b", {{"a", floats({}, {2, 0})}, {"b", floats({}, {0, 3})}})[0]) ==
          Floats(6, 0));
  });
}

TEST_CASE("f32 matmul does not silently use TF32, and f16 and bf16 accumulate in f32") {
  constexpr std::size_t kSide = 128;
  const Floats fine(kSide * kSide, 1 + 0x1p-12F);
  Floats identity(kSide * kSide);
  for (std::size_t i = 0; i < kSide; ++i) identity[i * kSide + i] = 1;
  const Tensor ones = floats(Floats(4096, 1), {1, 4096});
  on_each_backend([&](auto run) {
    CHECK(values(run("a @ b", {{"a", floats(fine, {128, 128})},
                               {"b", floats(identity, {128, 128})}})[0]) == fine);
    for (const DType dtype : {DType::f16, DType::bf16}) {
      for (const Tensor& total :
           run("y = x @ transpose(x); z = sum(x)", {{"x", ones.to_host(dtype)}}))
        CHECK(values(total) == Floats{4096});
    }
  });
}

TEST_CASE("integer ops wrap on overflow and float-to-integer casts saturate") {
  constexpr std::int64_t kMost = std::numeric_limits<std::int32_t>::max();
  on_each_backend([](auto run) {
    const auto integers = [&](const std::string& text, const Tensor& x) {
      return run(text, {{"x", x}})[0].template to_vector<std::int64_t>();
    };
    const Tensor most = Tensor::from<std::int32_t>({kMost, kMost}, {2});
    const Tensor reals = floats({kNaN, kInf, -kInf, 3e9F, -1.9F, 255.9F});
    CHECK(integers("x + 1", most) == Integers{-kMost - 1, -kMost - 1});
    CHECK(integers("sum(x)", most) == Integers{2 * kMost});
    CHECK(integers("sum(x)", Tensor::from<std::int64_t>({INT64_MAX, 1}, {2})) ==
          Integers{INT64_MIN});
    CHECK(integers("x + 2", Tensor::from<std::int64_t>({(std::int64_t{1} << 62) + 1}, {1})) ==
          Integers{(std::int64_t{1} << 62) + 3});
    CHECK(integers("cast(x, i32)", reals) == Integers{0, kMost, -kMost - 1, kMost, -1, 255});
    CHECK(integers("cast(x, u8)", reals) == Integers{0, 255, 0, 255, 0, 255});
    CHECK(integers("cast(x, u8)", Tensor::from<std::int32_t>({-1, 258}, {2})) == Integers{255, 2});
    CHECK(integers("x < 300", Tensor::from<std::uint8_t>({200}, {1})) == Integers{1});
    CHECK(integers("pow(x, x * 0 - 3)", Tensor::from<std::int32_t>({1, -1, 2, 0}, {4})) ==
          Integers{1, -1, 0, 0});
  });
}

TEST_CASE("a fused cast still rounds and overflows, but a scalar is not rounded to f16") {
  on_each_backend([](auto run) {
    CHECK(values(run("cast(cast(x, f16), f32) * 0.5", {{"x", floats({65536, 2049})}})[0]) ==
          Floats{kInf, 1024});
    CHECK(values(run("x * 65536", {{"x", floats({0.5}).to_host(DType::f16)}})[0]) == Floats{32768});
  });
}

TEST_CASE("a mean of large values does not overflow in its intermediate sum") {
  CHECK(values(run(cpu(), "mean(x)", {{"x", floats(Floats(300, 1e38F))}})[0]) == Floats{1e38F});
}

TEST_CASE("unscale detects one non-finite element at any position") {
  on_each_backend([](auto run) {
    for (const DType dtype : {DType::f32, DType::f16}) {
      for (const std::size_t place : {0, 17, 70'000, 70'002}) {
        for (const float value : {16.0F, kInf, -kInf, kNaN}) {
          Floats second(70'003, 16);
          second[place] = value;
          const auto results = run("p, q, ok = unscale(a, b, 8)",
                                   {{"a", floats({16})}, {"b", floats(second).to_host(dtype)}});
          CHECK(values(results[0]) == Floats{2});
          CHECK(values(results[1])[1] == 2);
          CHECK(values(results[2]) == Floats{value == 16 ? 1.0F : 0.0F});
        }
      }
    }
    CHECK(values(run("p, ok = unscale(g, 0.5)", {{"g", floats({40000}).to_host(DType::f16)}})[1]) ==
          Floats{0});
  });
}

}  // namespace
}  // namespace test

// Tests the memory derived from constants: its size, its sharing and when it is freed.
#include <fstream>
#include <thread>

#include "support/counting_allocator.hpp"
#include "support/support.hpp"

namespace test {
namespace {

constexpr std::int64_t kWeightBytes = std::int64_t{256} * 192 * 4;

struct CountedBackend {
  std::shared_ptr<CountingAllocator> allocator = std::make_shared<CountingAllocator>();
  Backend backend = Runtime({.threads = 1, .allocator = allocator}).backend("cpu");

  /// The backend's live memory in units of one weight matrix, rounded to nearest.
  [[nodiscard]] std::int64_t weights_held() const {
    return (allocator->live + kWeightBytes / 2) / kWeightBytes;
  }
};

Tensor random_weight(std::uint64_t seed) {
  return Tensor::random(DType::f32, {256, 192}, seed).as_constant();
}

Plan plan_for_rows(const Backend& backend, const Shape& rows, const std::string& text) {
  return backend.plan(Graph::parse("w: const f32[256,192]; v: const f32[256,192]; " + text,
                                   {{"x", {DType::f32, rows}}}));
}

TEST_CASE("a weight is packed once, whatever the batch and the rank") {
  const CountedBackend counted;
  const Tensor w = random_weight(0);
  for (const Shape& rows :
       {Shape{1, 256}, {300, 256}, {1, 4, 256}, {7, 4, 256}, {2, 3, 5, 256}, {256}})
    run(plan_for_rows(counted.backend, rows, "y = x @ w"),
        {w, w, Tensor::random(DType::f32, rows, 1)});
  CHECK(counted.weights_held() == 1);
}

TEST_CASE("folded constants are computed once, shared by plans, and freed with their sources") {
  const CountedBackend counted;
  const std::string text = "y = x @ (w * 2 + v)";
  const Plan one = plan_for_rows(counted.backend, {1, 256}, text);
  const Plan many = plan_for_rows(counted.backend, {3, 5, 256}, text);
  CHECK(one.steps().size() == 1);
  CHECK(one.inputs().size() == 3);
  Tensor w = random_weight(0);
  Tensor v = random_weight(1);
  const Tensor x = Tensor::random(DType::f32, {3, 5, 256}, 2);
  const Floats first = values(run(one, {w, v, x.view({1, 256})})[0]);
  CHECK(counted.weights_held() == 1);  // only the packed form
  const std::size_t allocations = std::ranges::count_if(
      counted.allocator->sizes, [](std::size_t bytes) { return bytes >= kWeightBytes; });
  run(many, {w, v, x});
  CHECK(std::ranges::count_if(counted.allocator->sizes, [](std::size_t bytes) {
          return bytes >= kWeightBytes;
        }) == allocations);

  Context context(one);
  const std::vector<Tensor> results = one.make_outputs({});
  for (std::uint64_t seed = 2; seed < 6; ++seed) {
    v = random_weight(seed);
    one.run(context, std::vector{w, v, x.view({1, 256})}, results);
    CHECK(values(results[0]) != first);
  }
  CHECK(counted.weights_held() == 1);
  v = random_weight(1);
  one.run(context, std::vector{w, v, x.view({1, 256})}, results);
  CHECK(values(results[0]) == first);
  w = {};
  CHECK(counted.weights_held() == 0);
}

TEST_CASE("a folded constant that was freed after packing is recomputed on demand") {
  const std::vector<Tensor> inputs{random_weight(0), random_weight(1),
                                   Tensor::random(DType::f32, {1, 256}, 2)};
  run(plan_for_rows(cpu(), {1, 256}, "y = x @ (w + v)"), inputs);
  const Plan unpacked = plan_for_rows(cpu(), {1, 256}, "y = transpose(x) * (w + v)");
  const CheckReport report = check(unpacked, inputs, unpacked.make_outputs(inputs), oracle());
  CHECK(report.output_errors[0] < 1e-6);
  CHECK(report.steps.size() == 2);  // one of them computes the constant
}

TEST_CASE("pack_constants frees the sources of a folded constant") {
  const Plan plan = plan_for_rows(cpu(), {1, 256}, "y = x @ concat(w, v, axis=1)");
  const Tensor x = Tensor::random(DType::f32, {1, 256}, 2);
  const Floats expected = values(run(plan, {random_weight(0), random_weight(1), x})[0]);
  NamedTensors weights{{"w", random_weight(0)}, {"v", random_weight(1)}};
  pack_constants({plan}, weights);
  CHECK_FAILS(weights["v"].data(), "only the packed forms");
  CHECK(values(run(plan, {weights["w"], weights["v"], x})[0]) == expected);
  CHECK_FAILS(
      run(plan_for_rows(cpu(), {1, 256}, "y = x @ (w - v)"), {weights["w"], weights["v"], x}),
      "input 'w' has only the forms");
}

TEST_CASE("a tied embedding is packed only for a product with many rows") {
  const auto rewrites = [](int rows) {
    return cpu()
        .plan(Graph::parse("w: const f32[512,64]; i: i64[M]; y = embedding(w, i) @ transpose(w)",
                           {}, "", {{"M", rows}}))
        .origin()
        .rewrites.count("share_tables");
  };
  CHECK(rewrites(16) == 1);
  CHECK(rewrites(17) == 0);
  const Plan plan = cpu().plan(
      Graph::parse("w: const f32[512,64]; i: i64[2]; y = embedding(w, i) @ transpose(w)"));
  CHECK(plan.inputs()[0].spec.constant);
  const std::vector<Tensor> inputs = random_inputs_for(cpu(), plan);
  CHECK(check(plan, inputs, plan.make_outputs(inputs), oracle()).output_errors[0] < 1e-6);
}

TEST_CASE("a constant far larger than its sources is not folded") {
  for (const char* text :
       {"q: const u8[256,192]; x: f32[1,256]; y = x @ (cast(q, f32) * 0.5)",
        "q: const f32[192]; x: f32[256,192]; y = x * exp(broadcast(q, [256,192]))"})
    CHECK(!cpu().plan(Graph::parse(text)).origin().rewrites.contains("fold_constants"));
}

TEST_CASE("threads that fold a constant concurrently get the same result") {
  const std::vector<Tensor> inputs{random_weight(0), random_weight(1),
                                   Tensor::random(DType::f32, {1, 256}, 2)};
  std::vector<Floats> results(4);
  {
    std::vector<std::jthread> threads;
    for (Floats& result : results)
      threads.emplace_back([&] {
        result = values(run(plan_for_rows(cpu(), {1, 256}, "y = x @ (w * v)"), inputs)[0]);
      });
  }
  CHECK(std::ranges::count(results, results[0]) == 4);
}

/// The resident bytes of this process's mappings of a file.
std::int64_t resident_bytes_of(const std::string& path) {
  std::ifstream maps("/proc/self/smaps");
  std::int64_t bytes = 0;
  bool is_own = false;
  for (std::string line; std::getline(maps, line);) {
    if (line.find('-') < line.find(' ')) is_own = line.ends_with(path);
    if (is_own && line.starts_with("Rss:")) bytes += std::stoll(line.substr(4)) << 10;
  }
  return bytes;
}

TEST_CASE("a function's memory-mapped weight stays resident only in packed form") {
  const TemporaryFolder folder;
  const std::string path = folder.path("weights.safetensors");
  const Tensor w = random_weight(0);
  save_tensors(path, {{"w", w}, {"q", Tensor::from<std::int8_t>({-3, 4}, {2})}});
  NamedTensors weights = map_tensors(path);
  CHECK(weights["q"].dtype() == DType::i8);
  CHECK(load_tensors(path)["q"].dtype() == DType::i32);
  CHECK(*static_cast<const float*>(weights["w"].data()) == values(w)[0]);
  CHECK(resident_bytes_of(path) > 0);

  const CountedBackend counted;
  const auto layer = counted.backend.compile(std::move(weights), [](const Value& x) {
    return x.shape()[0] == 1 ? matmul(x, weight("w")) : sum(weight("w"));
  });
  const Tensor x = Tensor::random(DType::f32, {1, 256}, 2);
  CHECK(values(layer(x)) == values(run(plan_for_rows(cpu(), {1, 256}, "y = x @ w"), {w, w, x})[0]));
  CHECK(resident_bytes_of(path) == 0);
  CHECK(counted.weights_held() == 1);
  CHECK(values(layer(w)) == values(run(cpu(), "sum(w)", {{"w", w}})[0]));
}

}  // namespace
}  // namespace test

// Tests the plugin inside an application that makes its own CUDA calls.
#include <cmath>
#include <thread>

#include "cuda/support.hpp"

namespace test {
namespace {

// Three steps: a generated kernel, cuBLASLt, and a generated kernel.
constexpr const char* kChain = "x: f32[2,2]; w: f32[2,2]; y = (x + 1) @ w * 2";

Tensor matrix(const Backend& backend, const Floats& values) {
  return backend.upload(floats(values, {2, 2}));
}

TEST_CASE("a plan runs on the caller's stream, pointers and workspace") {
  const auto stream = new_stream();
  const Plan plan = cuda().plan(Graph::parse(kChain));
  void* memory = nullptr;
  CUDA(cudaMalloc(&memory, 256 + plan.workspace_bytes()));
  const std::shared_ptr<void> owner(memory, cudaFree);
  const auto at = [&](std::int64_t offset) {
    return cuda().wrap(memory, {DType::f32, {2, 2}}, offset);
  };
  Context context(plan,
                  {.stream = stream.get(),
                   .workspace = cuda().wrap(memory, {DType::u8, {plan.workspace_bytes()}}, 256)});

  const Floats inputs{0, 1, 2, 3, 0, 1, 1, 0};
  Floats y(4);
  CUDA(cudaMemcpyAsync(memory, inputs.data(), 32, cudaMemcpyHostToDevice, stream.get()));
  plan.run(context, {at(0), at(16)}, {at(32)});
  CUDA(cudaMemcpyAsync(y.data(), at(32).data(), 16, cudaMemcpyDeviceToHost, stream.get()));
  CUDA(cudaStreamSynchronize(stream.get()));
  CHECK(y == Floats{4, 2, 8, 6});
}

TEST_CASE("the thread's device, capture mode and last error are left as they were") {
  int count = 0;
  CUDA(cudaGetDeviceCount(&count));
  const int other = count - 1;
  CUDA(cudaSetDevice(other));
  CHECK(values(run(cuda(), "x @ x + 1", {{"x", floats({1, 2, 3, 4}, {2, 2})}})[0]) ==
        Floats{8, 11, 16, 23});
  CHECK_FAILS(cuda().empty(DType::u8, {std::int64_t{1} << 44}), "cannot allocate");
  CHECK(cudaGetLastError() == cudaSuccess);
  int current = -1;
  CUDA(cudaGetDevice(&current));
  CHECK(current == other);
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  CUDA(cudaThreadExchangeStreamCaptureMode(&mode));
  CHECK(mode == cudaStreamCaptureModeGlobal);

  CUDA(cudaSetDevice(0));
  const Backend last = runtime().backend("cuda:" + std::to_string(other));
  CHECK(values(run(last, "x @ x + 1", {{"x", floats({2}, {1, 1})}})[0]) == Floats{5});
  CHECK_FAILS(runtime().backend("cuda:" + std::to_string(count)), "the last is cuda:");
}

TEST_CASE("a plan can be built and run during the caller's stream capture") {
  const auto stream = new_stream();
  CUDA(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
  const Plan plan =
      cuda().plan(Graph::parse("s: f32[2,2]; w: f32[2,2]; overwrite(s, (s + 1) @ w)"));
  const std::vector<Tensor> inputs{matrix(cuda(), {0, 1, 2, 3}), matrix(cuda(), {1, 0, 0, 1})};
  Context context(plan, {.stream = stream.get()});
  for (int i = 0; i < 3; ++i) plan.run(context, inputs, {});
  CHECK_FAILS(context.synchronize(), "a stream that is being captured");
  cudaGraph_t graph = nullptr;
  CUDA(cudaStreamEndCapture(stream.get(), &graph));
  CHECK(values(inputs[0]) == Floats{0, 1, 2, 3});

  cudaGraphExec_t executable = nullptr;
  CUDA(cudaGraphInstantiate(&executable, graph, 0));
  for (int i = 0; i < 2; ++i) CUDA(cudaGraphLaunch(executable, stream.get()));
  context.synchronize();
  CHECK(values(inputs[0]) == Floats{6, 7, 8, 9});
  CUDA(cudaGraphExecDestroy(executable));
  CUDA(cudaGraphDestroy(graph));
}

TEST_CASE("cuDNN runs on other streams while the application captures a blocking one") {
  const Plan plan = cuda().plan(Graph::parse("x: f32[1,8,4,4]; w: f32[8,8,3,3]; y = conv2d(x, w)"),
                                {.engines = {"cuda/cudnn"}});
  const std::vector<Tensor> inputs = random_inputs_for(cuda(), plan);
  cudaStream_t blocking = nullptr;
  CUDA(cudaStreamCreateWithFlags(&blocking, cudaStreamDefault));
  CUDA(cudaStreamBeginCapture(blocking, cudaStreamCaptureModeRelaxed));
  run(plan, inputs);
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(blocking, &graph) == cudaSuccess);
  CUDA(cudaGraphDestroy(graph));
  CUDA(cudaStreamDestroy(blocking));
}

TEST_CASE("CUDA graph replay sees changed pointers and changed values") {
  const Logged logged({.log_level = LogLevel::debug});
  const Backend backend = logged.runtime.backend("cuda");
  const Tensor identity = matrix(backend, {1, 0, 0, 1});
  const Plan add_one = backend.plan(Graph::parse("s: f32[2,2]; overwrite(s, s + 1)"));
  for (const bool replay : {false, true}) {
    const Plan plan = backend.plan(Graph::parse(kChain), {.replay = replay});
    // Three sets of addresses recur and get recorded. Twenty are more than the context remembers.
    for (const std::size_t sets : {3, 20}) {
      Context context(plan);
      std::vector<Tensor> xs;
      std::vector<Tensor> ys;
      for (std::size_t i = 0; i < sets; ++i) {
        xs.push_back(matrix(backend, Floats(4, static_cast<float>(100 * i))));
        ys.push_back(backend.empty(DType::f32, {2, 2}));
      }
      for (std::size_t round = 0; round < 4; ++round) {
        for (std::size_t i = 0; i < sets; ++i) {
          const Tensor& y = ys[(i + round / 3) % sets];
          plan.run(context, {xs[i], identity}, {y});
          CHECK(values(y) == Floats(4, static_cast<float>(2 * (100 * i + round + 1))));
          run(add_one, {xs[i]});
        }
      }
    }
    CHECK(logged.count("recording a plan") == (replay ? 3 : 0));
    CHECK(!logged.said("cannot be recorded"));
  }
}

TEST_CASE("threads can share a compiled function during CUDA graph capture") {
  const auto layer =
      cuda().compile([](const Value& x, const Value& w) { return matmul(x + 1, w) * 2; });
  const Tensor identity = matrix(cuda(), {1, 0, 0, 1});
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, own = static_cast<float>(thread)] {
      const Tensor x = matrix(cuda(), Floats(4, own));
      for (int i = 0; i < 50; ++i) CHECK(values(layer(x, identity)) == Floats(4, 2 * own + 2));
    });
  }
}

TEST_CASE("transfers of any size are correct, from pageable and from pinned memory") {
  constexpr std::int64_t kMiB = 1 << 20;
  for (const std::int64_t bytes : {0L, 1L, 65537L, 2 * kMiB, 4 * kMiB + 1, 9 * kMiB - 3}) {
    Tensor host = Tensor::empty(DType::u8, {bytes});
    auto* data = static_cast<std::uint8_t*>(host.mutable_data());
    for (std::int64_t i = 0; i < bytes; ++i) data[i] = i % 251;
    const auto expected = host.to_vector<std::uint8_t>();
    CHECK((cuda().upload(host).to_vector<std::uint8_t>() == expected));

    void* pinned = nullptr;
    CUDA(cudaHostAlloc(&pinned, bytes + 1, cudaHostAllocDefault));
    std::copy(expected.begin(), expected.end(), static_cast<std::uint8_t*>(pinned));
    host = Tensor::wrap(pinned, {DType::u8, {bytes}}, std::shared_ptr<void>(pinned, cudaFreeHost));
    CHECK((cuda().upload(host).to_vector<std::uint8_t>() == expected));
  }
}

TEST_CASE("timing a plan with CUDA events gives a positive time") {
  const Plan plan = cuda().plan(Graph::parse(kChain));
  const double seconds = plan.median_seconds(random_inputs_for(cuda(), plan), 0.01);
  CHECK((seconds > 0 && std::isfinite(seconds)));
}

}  // namespace
}  // namespace test

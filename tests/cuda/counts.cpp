// Gates on what the simulator counts in a dry run: launches, sectors, bank conflicts and barriers.
#include "simulator/counts.hpp"

#include <cublasLt.h>
#include <dlfcn.h>

#include "cuda/support.hpp"
#include "explore/inspection.hpp"
#include "gpt2/model.hpp"
#include "gpt2/modules.hpp"

namespace test {
namespace {

using simulator::Counts;
namespace gpt2 = example::gpt2;

Counts take_counts() {
  return reinterpret_cast<Counts (*)()>(dlsym(RTLD_DEFAULT, "kbay_simulator_take_counts"))();
}

/// Of one run, after any packing.
Counts counts_of(const Plan& plan) {
  std::vector<Tensor> inputs;
  for (const Port& port : plan.inputs()) {
    const Tensor input = cuda().empty(port.spec.dtype, port.spec.shape);
    inputs.push_back(port.spec.constant ? input.as_constant() : input);
  }
  Context context(plan);
  plan.prepare(context, inputs);
  context.synchronize();
  take_counts();
  plan.run(context, inputs, plan.make_outputs(inputs));
  context.synchronize();
  const Counts counts = take_counts();
  CHECK(counts.launches == detail::estimate_of(plan).launches);
  return counts;
}

Counts counts_of(const std::string& text) { return counts_of(cuda().plan(Graph::parse(text))); }

double sector_ratio(const Counts& counts) {
  return 32.0 * static_cast<double>(counts.sectors) / static_cast<double>(counts.useful_bytes);
}

/// Plans every graph before it runs any, so that the simulator compiles their kernels together.
void check_each(const Names& graphs, const std::function<void(const Counts&)>& check) {
  std::vector<Plan> plans;
  for (const std::string& text : graphs) plans.push_back(cuda().plan(Graph::parse(text)));
  for (std::size_t i = 0; i < plans.size(); ++i) {
    INFO(graphs[i]);
    check(counts_of(plans[i]));
  }
}

gpt2::Config small_gpt2() { return gpt2::Config(example::Json::object()); }

TEST_CASE("kernels over rows of any length use at least 80% of each sector") {
  Names graphs;
  for (const std::string dtype : {"f32", "bf16"}) {
    for (const int length : {3, 16, 33, 77, 100, 768, 1001, 4099, 50257}) {
      const std::string row = std::to_string(length);
      const std::string x =
          "x: " + dtype + "[4096," + row + "]; b: " + dtype + "[" + row + "]; y = ";
      for (const char* op :
           {"softmax(x)", "sum(x, axis=1)", "sum(x, axis=0)", "gelu(x) * x", "cast(x, f16)"})
        graphs.push_back(x + op);
      for (const char* op : {"x + b", "layer_norm(x, b, bias=b)"}) {
        if (length > 33) graphs.push_back(x + op);
      }
    }
  }
  check_each(graphs, [](const Counts& counts) { CHECK(sector_ratio(counts) <= 1.25); });
}

TEST_CASE("transpositions use at least 80% of each sector, with few bank conflicts") {
  check_each(
      {"x: f32[2048,1024]; y = transpose(x)", "x: f32[1001,777]; y = transpose(x)",
       "x: bf16[2048,1024]; y = transpose(x)", "x: bf16[1001,777]; y = transpose(x)",
       "x: f64[512,512]; y = x + transpose(x)", "x: f16[8,3,224,224]; y = permute(x, [0,2,3,1])",
       "x: f16[8,224,224,3]; y = permute(x, [0,3,1,2])",
       "x: bf16[8,512,12,64]; y = permute(x, [0,2,1,3])"},
      [](const Counts& counts) {
        CHECK(sector_ratio(counts) <= 1.25);
        CHECK(counts.bank_conflicts <= counts.shared_requests);
      });
}

TEST_CASE("a norm or softmax, written as one op or as reductions, reads its row once") {
  const std::string x = "x: bf16[4096,4096]; w: bf16[4096]; y = ";
  check_each({x + "layer_norm(x, w, bias=w)", x + "rms_norm(x * 2, w)", x + "softmax(x)",
              x + "(x - min(x, 1, true)) / (max(x, 1, true) - min(x, 1, true))",
              x + "tanh(x - mean(abs(x - mean(x, 1, true)), 1, true))"},
             [](const Counts& counts) {
               CHECK(counts.launches == 1);
               CHECK(counts.barriers <= 2);
               // x and y, and up to two lists
               CHECK(counts.useful_bytes <= std::int64_t{4096} * 4096 * 2 * 4);
             });
}

TEST_CASE("a norm's backward pass with both parameters' gradients takes at most 3 launches") {
  for (const char* inputs :
       {"x: f32[16,1024,768]; dy: f32[16,1024,768]; w: f32[768]; b: f32[768];",
        "x: bf16[4096,4096]; dy: bf16[4096,4096]; w: bf16[4096]; b: bf16[4096];",
        "x: f16[999,8191]; dy: f16[999,8191]; w: f32[8191]; b: f32[8191];"}) {
    INFO(std::string(inputs));
    const Counts counts = counts_of(
        std::string(inputs) +
        "gx, gw, gb = grad(sum(layer_norm(x, w, bias=b) * dy), x, w, b); return gx, gw, gb");
    CHECK(counts.launches <= 3);
  }
}

TEST_CASE("a norm's backward pass does not write the terms of its parameters' gradients") {
  const Counts counts = counts_of(
      "x: f32[16384,768]; dy: f32[16384,768]; w: f32[768];"
      "gx, gw = grad(sum(layer_norm(x, w) * dy), x, w); return gx, gw");
  constexpr double kTensorBytes = 16384.0 * 768 * 4;
  CHECK(static_cast<double>(counts.moved_bytes) <= 3.2 * kTensorBytes);
}

TEST_CASE("a product of few rows with quantized weights is one launch that does not expand them") {
  for (const std::string format : {"q8_0", "q4_0", "q5_0", "q4_k", "q6_k", "nbits4", "nbits8"}) {
    const Plan plan = cuda().plan(
        Graph::parse("x: f32[1,2048]; w: " + format + "[4096,2048]; y = x @ transpose(w)"));
    INFO(format);
    const Counts counts = counts_of(plan);
    CHECK(counts.launches == 1);
    CHECK(counts.barriers == 0);
    CHECK(plan.workspace_bytes() == 0);
  }
}

TEST_CASE("many rows by quantized weights go to cuBLASLt") {
  const Plan plan =
      cuda().plan(Graph::parse("x: f32[512,2048]; w: q4_0[4096,2048]; y = x @ transpose(w)"));
  CHECK(plan.steps().back().engine == "cuda/cublaslt");
  CHECK(counts_of(plan).launches <= 2);
}

TEST_CASE("an int8 product goes to cuBLASLt, unless this version has a known fault for it") {
  for (const auto& [rows, first_version] : {std::pair("65536", 130002U), {"65537", 130200U}}) {
    const Plan plan = cuda().plan(
        Graph::parse(std::string("x: i8[") + rows +
                     ",256]; w: i8[512,256]; y = cast(x, i32) @ transpose(cast(w, i32))"));
    const bool is_sound = cublasLtGetVersion() >= first_version;
    CHECK((plan.steps().back().engine == "cuda/cublaslt") == is_sound);
    if (is_sound) CHECK(counts_of(plan).launches <= 2);
  }
}

TEST_CASE("f32 attention takes at most 2 launches") {
  const std::string heads =
      "q: f32[16,12,1024,64]; k: f32[16,4,1024,64]; m: bool[1024,1024]; y = attention(q, k, k";
  check_each(
      {heads + ")", heads + ", causal=true)", heads + ", mask=m)",
       "q: f32[1,8,2048,128]; y = attention(q, q, q)",
       "q: f32[1,12,1,64]; k: f32[1,12,1024,64]; n: i64[]; y = attention(q, k, k, length=n)"},
      [](const Counts& counts) {
        CHECK(counts.launches <= 2);
        CHECK(counts.bank_conflicts <= counts.shared_requests / 4);
      });
}

TEST_CASE("causal attention in a half dtype takes at most 8 launches, forward and backward") {
  Names graphs;
  for (const auto& [q, k] : {std::pair("[4,12,960,64]", "[4,12,960,64]"),
                             {"[2,32,2048,128]", "[2,8,2048,128]"},
                             {"[1,9,333,64]", "[1,3,333,64]"}})
    graphs.push_back(std::string("q: bf16") + q + "; dy: bf16" + q + "; k: bf16" + k + "; v: bf16" +
                     k +
                     "; y = attention(q, k, v, causal=true); a, b, c = grad(sum(y * dy), q, k, v); "
                     "return y, a, b, c");
  check_each(graphs, [](const Counts& counts) { CHECK(counts.launches <= 8); });
}

TEST_CASE("one pointwise update of 60 tensors takes at most 3 launches") {
  std::string text = "rate: f32[]; ok: bool[]\n";
  for (int i = 0; i < 60; ++i) {
    std::string update =
        "w#: f32[@]; g#: f32[@]; m#: f32[@]; v#: f32[@]; a# = 0.9 * m# + 0.1 * g#;"
        "b# = 0.999 * v# + 0.001 * g# * g#; overwrite(m#, a#); overwrite(v#, b#);"
        "overwrite(w#, where(ok, w# - rate * a# / (sqrt(b#) + 1e-8), w#))\n";
    for (const char c : update) {
      const std::string shape =
          i % 2 == 0 ? std::to_string(700 + i) : "768," + std::to_string(300 + i);
      text += c == '#' ? std::to_string(i) : (c == '@' ? shape : std::string(1, c));
    }
  }
  CHECK(counts_of(text).launches <= 3);
}

TEST_CASE("index_add and index_copy do work in proportion to n log n") {
  const ScopedVariable exact("KBAY_SIMULATOR_EVERY_BLOCK", "1");
  for (const std::string op : {"index_add", "index_copy"}) {
    const auto work = [&](int count) {
      const std::string n = std::to_string(count);
      return counts_of("x: f32[64,8]; i: i64[" + n + "]; v: f32[" + n + ",8]; y = " + op +
                       "(x, i, v)")
          .global_requests;
    };
    CHECK(work(8192) <= 16 * work(1024));
  }
}

TEST_CASE("a convolution with a bias and a residual makes cuDNN compile nothing") {
  take_counts();
  const Plan plan = cuda().plan(
      Graph::parse("x: f16[8,64,56,56] strides [200704,1,3584,64]; r: f16[8,256,56,56] strides "
                   "[802816,1,14336,256];"
                   "w: const f16[256,64,1,1]; b: f16[256,1,1]; y = relu(conv2d(x, w) + b + r);"
                   "return y strides [802816,1,14336,256]"));
  CHECK(engines_of(plan) == Names{"cuda/cudnn"});
  CHECK(take_counts().compiled_by_cudnn == 0);
}

TEST_CASE("GPT-2 decodes a token in at most 100 launches") {
  for (const DType dtype : {DType::bf16, DType::f32})
    CHECK(counts_of(cuda().plan(gpt2::build(small_gpt2(), {1, 1, 1024}, dtype))).launches <= 100);
}

TEST_CASE("a GPT-2 training step takes at most 400 launches, and wastes few bytes") {
  const auto model = gpt2::language_model(small_gpt2(), {.is_mixed = true});
  TrainerOptions options{.precision = DType::bf16};
  for (const auto& [name, parameter] : model->parameters())
    options.weights[name] = cuda().empty(DType::f32, parameter.shape());
  MixedPrecisionTrainer trainer(cuda(), model, gpt2::next_token_loss, std::make_shared<AdamW>(),
                                options);
  const TensorSpec ids{DType::i64, {16, 1024}};
  const Plan plan = trainer.plan_for({ids, ids});
  const Counts counts = counts_of(plan);
  const double needed = detail::estimate_of(plan).bytes;
  MESSAGE(counts.launches, " launches move ", static_cast<double>(counts.moved_bytes) / 1e9,
          " GB, and the steps need ", needed / 1e9);
  CHECK(counts.launches <= 400);
  CHECK(counts.misaligned_products == 0);
  CHECK(static_cast<double>(counts.moved_bytes) <= 1.2 * needed);
  const auto steps_of = [steps = plan.steps()](const std::string& op) {
    return std::ranges::count(steps, op, [](const StepInfo& step) { return step.ops[0]; });
  };
  CHECK(steps_of("attention_grad_from_lse") == 12);
  CHECK(steps_of("concat") == 1);  // of the metrics
}

TEST_CASE("a large product with rows of odd length reaches cuBLASLt aligned") {
  check_each({"a: bf16[2047,2047]; b: bf16[2047,2047]; y = a @ b",
              "a: f16[4096,768]; b: f16[50257,768]; y = a @ transpose(b)",
              "a: f32[4096,1023]; b: f32[1023,4096]; c: f32[4096]; y = a @ b + c"},
             [](const Counts& counts) { CHECK(counts.misaligned_products == 0); });
}

TEST_CASE("cuDNN's heuristics run on the backend's GPU, and its plans are built once and kept") {
  CUDA(cudaSetDevice(0));
  const Backend second = runtime().backend("cuda:1");
  const Graph graph = Graph::parse("q: f16[2,4,128,64]; y = attention(q, q, q)");
  take_counts();
  CHECK(engines_of(second.plan(graph)) == Names{"cuda/cudnn"});
  const Counts first = take_counts();
  CHECK(first.heuristics_on_gpu[0] == 0);
  CHECK(first.heuristics_on_gpu[1] > 0);
  CHECK(first.compiled_by_cudnn > 0);
  CHECK(first.unloaded_by_cudnn == 0);
  (void)second.plan(graph);
  CHECK(take_counts().compiled_by_cudnn == 0);
}

TEST_CASE("a GPU or a driver that is too old is refused on opening, with the reason") {
  for (const auto& [variable, value, reason] :
       {std::tuple("KBAY_SIMULATOR_SM", "70", "this GPU is sm_70, and sm_75 or later is needed"),
        {"KBAY_SIMULATOR_SM", "990", "this GPU is sm_990, and the installed NVRTC compiles only"},
        {"KBAY_SIMULATOR_DRIVER", "11080", "driver is for CUDA 11.8, and 12.1 or later"}}) {
    const ScopedVariable setting(variable, value);
    CHECK_FAILS(Runtime().backend("cuda"), reason);
  }
}

}  // namespace
}  // namespace test

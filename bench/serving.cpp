// What the graph passes gain, what a new shape costs, and the memory that serving a model takes.
// docs/performance.md describes the method.
#include <sys/resource.h>

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <kbay/kbay.hpp>

#include "bert.hpp"
#include "rounds.hpp"

namespace {

using namespace bench;
using kbay::DType;
using kbay::Tensor;
using kbay::Value;

struct Spelling {
  const char* title;
  const char* inputs;
  const char* written;  ///< as a model's source might have it
  const char* direct;   ///< with Kernelbay's own op
};

constexpr Spelling kSpellings[] = {
    {"Layer norm, 512x768", "x: f32[512,768]; g: const f32[768]; b: const f32[768];",
     "d = x - mean(x, axis=-1, keepdims=true);"
     "y = d / sqrt(mean(d * d, axis=-1, keepdims=true) + 1e-5) * g + b",
     "y = layer_norm(x, g, bias=b)"},
    {"Softmax, 512x1024", "x: f32[512,1024];",
     "e = exp(x - max(x, axis=-1, keepdims=true)); y = e / sum(e, axis=-1, keepdims=true)",
     "y = softmax(x)"},
    {"GELU, 1M", "x: f32[1024,1024];", "y = 0.5 * x * (1 + erf(x / sqrt(2)))", "y = gelu(x)"},
    {"Causal attention, 12x512x64",
     "q: f32[1,12,512,64]; k: f32[1,12,512,64]; v: f32[1,12,512,64];",
     "y = softmax(where(tril(ones([512,512], dtype=bool)), q @ transpose(k) / 8, -inf)) @ v",
     "y = attention(q, k, v, causal=true)"},
    {"`x @ cast(w, f32)`, 1x2048x2048", "x: f32[1,2048]; w: const bf16[2048,2048];",
     "y = x @ cast(w, f32)", "y = cast(x, bf16) @ w"},
    {"`gelu(reshape(x @ w))`, 256x384x1536", "x: f32[256,384]; w: const f32[384,1536];",
     "y = gelu(reshape(x @ w, [2,128,1536]))", "y = gelu(x @ w)"},
    {"`permute(x @ w) + b`, 256x384x384",
     "x: f32[256,384]; w: const f32[384,384]; b: const f32[384];",
     "y = transpose(x @ w) + unsqueeze(b, 1)", "y = x @ w + b"},
};

void time_passes(const kbay::Backend& cpu) {
  std::puts("| Written out | Time | Against no passes | Against our op |\n|---|---|---|---|");
  for (const Spelling& row : kSpellings) {
    const kbay::Graph written = kbay::Graph::parse(std::string(row.inputs) + row.written);
    const kbay::Plan plans[] = {cpu.plan(written), cpu.plan(written, {.skip_passes = {"all"}}),
                                cpu.plan(kbay::Graph::parse(std::string(row.inputs) + row.direct))};
    std::vector<Tensor> inputs;
    for (const kbay::Port& port : plans[0].inputs()) {
      const Tensor values = Tensor::random(port.spec.dtype, port.spec.shape, inputs.size());
      inputs.push_back(port.spec.constant ? values.as_constant() : values);
    }
    const std::vector<Times> times =
        take_turns(3, [&](std::size_t who) { return plans[who].median_seconds(inputs, 0.01); });
    std::printf("| %s | %.0f µs | %.2fx | %.2fx |\n", row.title, quantile(times[0], 0.5) * 1e6,
                quantile(ratios(times[1], times[0]), 0.5),
                quantile(ratios(times[2], times[0]), 0.5));
  }
}

/// The sizes of a transformer. Its layers are those of BERT.
struct Model {
  DType dtype;
  std::int64_t layers, width, inner, heads, vocabulary;

  [[nodiscard]] kbay::NamedTensors random_weights() const {
    kbay::NamedTensors weights;
    const auto add = [&](const std::string& name, const kbay::Shape& shape) {
      weights[name + ".weight"] = Tensor::random(dtype, shape, weights.size());
      weights[name + ".bias"] = Tensor::random(dtype, {shape[0]}, weights.size());
    };
    add("tokens", {vocabulary, width});
    for (std::int64_t layer = 0; layer < layers; ++layer) {
      const std::string prefix = std::to_string(layer) + ".";
      for (const char* name : {"q", "k", "v", "out"}) add(prefix + name, {width, width});
      for (const char* name : {"norm1", "norm2"}) add(prefix + name, {width});
      add(prefix + "up", {inner, width});
      add(prefix + "down", {width, inner});
    }
    return weights;
  }

  [[nodiscard]] Value encode(const Value& ids) const {
    return encoder_layers(embedding(kbay::weight("tokens.weight"), ids), ids >= 0, layers, heads);
  }
};

constexpr Model kEncoder{DType::f32, 6, 384, 1536, 12, 30522};   // as MiniLM-L6
constexpr Model kDecoder{DType::bf16, 30, 576, 1920, 9, 49152};  // as large as SmolLM2-135M

Tensor token_ids(std::int64_t batch, std::int64_t length) {
  std::vector<std::int64_t> ids(batch * length);
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<std::int64_t>(i * 7919 % 30000);
  return Tensor::from(ids, {batch, length});
}

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void time_new_shapes(const kbay::Backend& cpu) {
  const auto model =
      cpu.compile(kEncoder.random_weights(), [](const Value& ids) { return kEncoder.encode(ids); });
  model(token_ids(1, 4));
  Times planning;
  Times extra;
  for (std::int64_t request = 0; request < 100; ++request) {
    const Tensor ids = token_ids(1, 5 + request * 37 % 100);
    planning.push_back(seconds_of([&] { model.warm({ids.spec()}); }));
    const double first = seconds_of([&] { model(ids); });
    extra.push_back(planning.back() + first - seconds_of([&] { model(ids); }));
  }
  std::printf("\nA new shape: %.2f ms of tracing and planning, and %.2f ms more than a warm call\n",
              quantile(planning, 0.5) * 1e3, quantile(extra, 0.5) * 1e3);
}

/// Runs in a process that has done nothing else.
void measure_memory(const std::string& file) {
  const auto model = kbay::Runtime().backend("cpu").compile(
      kbay::map_tensors(file),
      [](const Value& ids) { return linear(slice(kDecoder.encode(ids), 1, -1), "tokens"); });
  std::int64_t workspace = 0;
  for (const std::int64_t batch : {1, 2, 4}) {
    for (const std::int64_t length : {64, 1}) {
      const Tensor ids = token_ids(batch, length);
      model(ids);
      workspace = std::max(workspace, model.plan_for({ids.spec()}).workspace_bytes());
    }
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const double peak = static_cast<double>(usage.ru_maxrss) * 1024;
  const auto weights = static_cast<double>(std::filesystem::file_size(file));
  std::printf("Peak memory: %.0f MB for %.0f MB of weights and %.1f MB of workspace: %.2fx\n",
              peak / 1e6, weights / 1e6, static_cast<double>(workspace) / 1e6,
              (peak - static_cast<double>(workspace)) / weights);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string stage = argc > 1 ? argv[1] : "";
  if (stage == "save" && argc == 3) {
    kbay::save_tensors(argv[2], kDecoder.random_weights());
  } else if (stage == "memory" && argc == 3) {
    measure_memory(argv[2]);
  } else {
    const kbay::Backend cpu = kbay::Runtime().backend("cpu");
    if (stage != "shapes") time_passes(cpu);
    time_new_shapes(cpu);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

// Measures the gain from autotuning and the cost of planning. docs/performance.md describes the
// method.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <kbay/kbay.hpp>
#include <utility>

#include "rounds.hpp"

namespace {

using namespace bench;

double seconds_to_plan(const kbay::Backend& backend, const kbay::Graph& graph, bool tune,
                       int* races = nullptr) {
  const auto start = std::chrono::steady_clock::now();
  const kbay::Plan plan = backend.plan(graph, {.tune = tune});
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  if (races != nullptr) *races = plan.origin().races;
  return taken.count();
}

/// Feed-forward blocks of ten ops each, with `widths` different hidden sizes.
kbay::Graph network(int blocks, int widths) {
  kbay::Graph graph;
  auto input = [&, count = 0](const kbay::Shape& shape, bool constant = true) mutable {
    return graph.input("x" + std::to_string(count++), {.shape = shape, .constant = constant});
  };
  kbay::Value x = input({64, 256}, false);
  for (int block = 0; block < blocks; ++block) {
    const std::int64_t width = 512 + 64 * (block % widths);
    const kbay::Value normed = x * kbay::rsqrt(kbay::mean(x * x, {1}, true) + 1e-5);
    const kbay::Value hidden =
        kbay::gelu_tanh(kbay::matmul(normed, input({256, width})) + input({width}));
    x = x + kbay::matmul(hidden, input({width, 256}));
  }
  graph.output("y", x);
  return graph;
}

void tuned_against_forced(const kbay::Backend& backend, const char* title,
                          const std::string& text) {
  const kbay::Graph graph = kbay::Graph::parse(text);
  std::vector<std::string> engines;
  const auto note = [&](const kbay::Race& race) {
    for (const kbay::RaceEntrant& entrant : race.entrants) {
      if (std::ranges::count(engines, entrant.steps[0].engine) == 0)
        engines.push_back(entrant.steps[0].engine);
    }
  };
  const kbay::Plan tuned = backend.plan(graph, {.tune = true, .on_race = note});
  // The tuned plan is timed twice, and the difference estimates the timing noise.
  std::vector plans{tuned, backend.plan(graph), tuned};
  for (const std::string& engine : engines)
    plans.push_back(backend.plan(graph, {.engines = {engine}}));

  std::vector<kbay::Tensor> inputs;
  for (const kbay::Port& port : tuned.inputs())
    inputs.push_back(backend.upload(
        kbay::Tensor::random(port.spec.dtype, port.spec.shape, inputs.size()), port.spec));
  const std::vector<Times> times = take_turns(
      plans.size(), [&](std::size_t who) { return plans[who].median_seconds(inputs, 0.02); });

  const auto speed = [&](std::size_t other) {
    return quantile(ratios(times[other], times[0]), 0.5);
  };
  std::size_t best = 3;
  for (std::size_t other = best; other < plans.size(); ++other)
    best = speed(other) < speed(best) ? other : best;
  Times gaps = ratios(times[2], times[0]);
  for (double& gap : gaps) gap = std::abs(gap - 1);
  const double noise = quantile(gaps, 0.75);
  std::string steps;
  for (const kbay::StepInfo& step : tuned.steps())
    steps += (steps.empty() ? "" : ", ") + step.engine;
  std::printf("| %s | %s | %.1f µs | %.2fx | %.2fx %s | %.2f%s |\n", title, steps.c_str(),
              quantile(times[0], 0.5) * 1e6, speed(1), speed(best), engines[best - 3].c_str(),
              noise, speed(best) >= 1 - noise ? "" : ", missed");
  std::fflush(stdout);
}

void warm_cache(const std::string& backend) {
  int races = 0;
  const auto in_new_process = [&](bool tune) {
    const std::string command =
        "/proc/" + std::to_string(getpid()) + "/exe " + backend + (tune ? " tune" : " estimate");
    // NOLINTNEXTLINE(bugprone-command-processor)
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> child(popen(command.c_str(), "r"),
                                                                pclose);
    char line[64] = "";
    if (!child || std::fgets(line, sizeof line, child.get()) == nullptr)
      throw std::runtime_error("a second process failed");
    std::size_t end = 0;
    const double seconds = std::stod(line, &end);
    races += std::stoi(line + end);
    return seconds;
  };
  const double cold = in_new_process(true);
  const int cold_races = std::exchange(races, 0);
  const std::vector<Times> times =
      take_turns(2, [&](std::size_t who) { return in_new_process(who == 1); });
  const double ratio = quantile(ratios(times[1], times[0]), 0.5);
  std::printf(
      "| A new process with a warm cache | %.2f ms and %d races | %.2f ms by estimate | %.2fx | "
      "1.5x%s |\n",
      quantile(times[1], 0.5) * 1e3, races, quantile(times[0], 0.5) * 1e3, ratio,
      ratio <= 1.5 && races == 0 ? "" : ", missed");
  std::printf("| The same with a cold cache | %.1f s and %d races | | | |\n", cold, cold_races);
}

void scaling(const kbay::Backend& backend, const char* title, int widths) {
  const kbay::Graph graphs[] = {network(100, widths), network(1000, widths)};
  const std::vector<Times> times =
      take_turns(2, [&](std::size_t who) { return seconds_to_plan(backend, graphs[who], false); });
  const double ratio = quantile(ratios(times[1], times[0]), 0.5);
  std::printf("| 10,000 nodes, %s | %.1f ms | %.2f ms for 1,000 | %.1fx | 15x%s |\n", title,
              quantile(times[1], 0.5) * 1e3, quantile(times[0], 0.5) * 1e3, ratio,
              ratio <= 15 ? "" : ", missed");
}

void report(const kbay::Backend& backend) {
  const std::string layer = "w: const f32[768,3072]; b: const f32[3072]; y = gelu_tanh(x @ w + b)";
  const std::pair<const char*, std::string> rows[] = {
      {"f32 matmul 64", "a: f32[64,64]; b: f32[64,64]; y = a @ b"},
      {"f32 matmul 1024", "a: f32[1024,1024]; b: f32[1024,1024]; y = a @ b"},
      {"f32 matmul 64x8192x64", "a: f32[64,8192]; b: f32[8192,64]; y = a @ b"},
      {"f32 matmul 4096x64x4", "a: f32[4096,64]; b: f32[64,4]; y = a @ b"},
      {"48 products of 64x64, one side transposed",
       "a: f32[48,64,64]; b: f32[48,64,64]; y = a @ transpose(b)"},
      {"512 products of 8x8", "a: f32[512,8,8]; b: f32[512,8,8]; y = a @ b"},
      {"Linear and GELU, 1 row", "x: f32[1,768]; " + layer},
      {"Linear and GELU, 256 rows", "x: f32[256,768]; " + layer},
      {"gelu, 4M", "x: f32[4096,1024]; y = gelu(x)"},
      {"gelu, 256K f64", "x: f64[512,512]; y = gelu(x)"},
  };
  std::puts(
      "| Work | Tuned plan | Time | Against estimates | Against the best forced engine | Noise "
      "|\n|---|---|---|---|---|---|");
  for (const auto& [title, text] : rows) tuned_against_forced(backend, title, text);
  std::puts("\n| Planning | Time | Against | Ratio | Target |\n|---|---|---|---|---|");
  warm_cache(backend.name());
  scaling(backend, "all blocks alike", 1);
  scaling(backend, "no two blocks alike", 1000);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string name = argc > 1 ? argv[1] : "cpu";
  if (argc > 2) {
    int races = 0;
    const double seconds = seconds_to_plan(kbay::Runtime().backend(name), network(12, 4),
                                           argv[2] == std::string("tune"), &races);
    std::printf("%g %d\n", seconds, races);
    return 0;
  }
  std::string folder = std::filesystem::temp_directory_path() / "kbay-bench-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("cannot make " + folder);
  setenv("KBAY_CACHE_DIR", folder.c_str(), 1);
  report(kbay::Runtime().backend(name));
  std::filesystem::remove_all(folder);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

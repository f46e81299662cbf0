// kbay advise: what each technique gains on one graph, measured without it and with it.
#include <chrono>
#include <cmath>
#include <deque>

#include "base/message.hpp"
#include "explore/step_advice.hpp"
#include "explore/step_table.hpp"
#include "explore/variants.hpp"
#include "print.hpp"
#include "workload.hpp"

namespace kbay::cli {
namespace {

using detail::cat;
using Clock = std::chrono::steady_clock;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// One way to run the graph.
class Variant {
 public:
  Variant(const Backend& backend, const Graph& graph, const PlanOptions& options,
          const NamedTensors& data)
      : plan_(backend.plan(graph, options)), context_(plan_) {
    for (const Port& port : plan_.inputs()) {
      const Tensor& values =
          data.at(data.contains(port.name)
                      ? port.name
                      : port.name.substr(0, port.name.size() - detail::kLowSuffix.size()));
      inputs_.push_back(backend.upload(values.to_host(port.spec.dtype), port.spec));
    }
    outputs_ = plan_.make_outputs(inputs_);
  }

  /// Measures the first run's relative L2 error, taking the largest over the outputs.
  void measure_error(const std::vector<Tensor>& exact) {
    run(1, true);
    for (std::size_t i = 0; i < exact.size(); ++i) {
      const std::vector<double> found = outputs_[i].to_vector<double>();
      double errors = 0;
      double sizes = 0;
      for (std::size_t at = 0; const double value : exact[i].to_vector<double>()) {
        const double own = found[at++];
        if (own == value || (std::isnan(own) && std::isnan(value))) {
          sizes += std::isfinite(value) ? value * value : 0;
        } else {
          errors += std::pow(own - value, 2);
          sizes += value * value;
        }
      }
      if (errors != 0)
        error = std::max(error, std::isfinite(errors) ? std::sqrt(errors / sizes) : HUGE_VAL);
    }
    constexpr double kTurn = 3e-3;
    repeats_ = static_cast<int>(std::clamp(kTurn / run(1, true), 1.0, 1e4));
  }

  void time_one_round() {
    run(1, true);  // warm the caches, which another variant has just used
    latencies.push_back(run(repeats_, true));
    periods.push_back(run(repeats_, false));
  }

  [[nodiscard]] Json profile(double seconds, Roofs& roofs) const {
    return profile_steps(plan_, inputs_, seconds, roofs);
  }
  [[nodiscard]] std::string steps() const {
    std::string text;
    for (const StepInfo& step : plan_.steps()) text += describe(step);
    return text;
  }
  [[nodiscard]] std::int64_t bytes() const { return detail::bytes_in_use(plan_); }

  [[nodiscard]] Json to_json() const {
    return {{"latency_us", 1e6 * median(latencies)},
            {"runs_per_second", 1 / median(periods)},
            {"bytes", bytes()},
            {"error", std::isfinite(error) ? Json(error) : Json("inf")}};
  }

  double error = 0;
  std::vector<double> latencies;  ///< synchronizing after each run
  std::vector<double> periods;    ///< with runs back to back

 private:
  double run(int repeats, bool waits) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < repeats; ++i) {
      plan_.run(context_, inputs_, outputs_);
      if (waits || i + 1 == repeats) context_.synchronize();
    }
    return std::chrono::duration<double>(Clock::now() - start).count() / repeats;
  }

  Plan plan_;
  Context context_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  int repeats_ = 1;
};

/// Whether two series of times, paired by round, differ by more than their noise and by over 3%.
bool differ_clearly(const std::vector<double>& a, const std::vector<double>& b) {
  constexpr double kLeastGain = 1.03;
  constexpr double kDeviations = 2;  // a sign test, at about 95% confidence
  const double gain = median(a) / median(b);
  double agreeing = 0;
  for (std::size_t round = 0; round < a.size(); ++round)
    agreeing += (a[round] > b[round]) == (gain > 1) ? 1 : -1;
  return std::max(gain, 1 / gain) > kLeastGain &&
         agreeing > kDeviations * std::sqrt(static_cast<double>(a.size()));
}

struct Technique {
  std::string name;
  std::string how;
  const Variant* without;
  const Variant* with;

  [[nodiscard]] Json to_json(const std::string& aim) const {
    const Json gains{{"latency", median(without->latencies) / median(with->latencies)},
                     {"throughput", median(without->periods) / median(with->periods)},
                     {"memory", static_cast<double>(without->bytes() + 1) /
                                    static_cast<double>(with->bytes() + 1)}};
    const auto times = aim == "latency" ? &Variant::latencies : &Variant::periods;
    const bool is_same_plan = name == "tuning" && without->steps() == with->steps();
    const bool is_clear = aim == "memory"
                              ? std::abs(gains[aim].get<double>() - 1) >= 0.005
                              : !is_same_plan && differ_clearly(without->*times, with->*times);
    return {{"name", name},
            {"gain", gains[aim]},
            {"within_noise", !is_clear},
            {"gains", gains},
            {"without", without->to_json()},
            {"with", with->to_json()},
            {"how", how}};
  }
};

/// KBAY_CPU_ISA is read when a device is opened, so it is set just for that call.
Backend on_narrowest_vectors(const Options& options) {
  const char* const before = std::getenv("KBAY_CPU_ISA");
  const std::string chosen = before == nullptr ? "" : before;
  setenv("KBAY_CPU_ISA", "baseline", 1);
  Backend backend = runtime_for(options).backend("cpu");
  setenv("KBAY_CPU_ISA", chosen.c_str(), 1);
  return backend;
}

NamedTensors data_of(const Part& work, const detail::AnalyzedGraph& analyzed, bool is_random) {
  NamedTensors data;
  for (const Port& port : work.plan.inputs())
    data.emplace(port.name, work.inputs[data.size()].to_host());
  if (!is_random) return data;
  const Graph& graph = analyzed.graph;
  const auto change = [&](const std::string& name, const auto& formula) {
    Tensor& tensor = data.at(name);
    std::vector<double> values = tensor.to_vector<double>();
    for (double& value : values) value = formula(value);
    tensor = Tensor::from(values, tensor.shape()).to_host(tensor.dtype());
  };
  // Scale the weights by their fan-in. Large activations would overflow f16, and give subnormal f32
  // gradients, which are slow.
  const std::vector<std::string> weights = detail::weights_of(analyzed);
  for (const std::string& name : weights) {
    const Tensor& weight = data.at(name);
    if (weight.shape().size() < 2 || weight.size() == 0 ||
        to_string(weight.dtype()).find('f') == std::string::npos)
      continue;
    const std::int64_t terms = std::max(weight.shape()[0], weight.size() / weight.shape()[0]);
    change(name, [&](double value) { return value / std::sqrt(static_cast<double>(terms)); });
  }
  // Optimizer state must not be negative, since the optimizer takes its square root.
  const std::vector<Port> inputs = graph.inputs();
  for (const Port& port : graph.outputs()) {
    if (port.overwrites >= 0 && std::ranges::count(weights, inputs[port.overwrites].name) == 0)
      change(inputs[port.overwrites].name, [](double value) { return std::abs(value); });
  }
  return data;
}

void print_advice(const Json& report) {
  const auto change = [](const Json& row, const char* key, const auto& show) {
    return cat(show(row["without"][key]), " -> ", show(row["with"][key]));
  };
  const auto bytes = [](const Json& value) { return detail::describe_bytes(value); };
  const bool is_for_throughput = report["aim"] == "throughput";
  Rows rows{{"Technique", "Gain", is_for_throughput ? "Runs per second" : "Latency, us", "Memory",
             "Error", "How"}};
  for (const Json& row : report["advice"]) {
    rows.push_back(
        {row["name"], row["within_noise"] ? "none" : formatted("%.2fx", row["gain"]),
         change(row, is_for_throughput ? "runs_per_second" : "latency_us",
                [](const Json& value) { return formatted(value < 100 ? "%.3f" : "%.1f", value); }),
         change(row, "bytes", bytes),
         change(row, "error",
                [](const Json& value) {
                  return value.is_string() ? "inf" : formatted("%.1e", value);
                }),
         row["how"]});
  }
  std::string text = cat("The slowest steps on ", report["backend"].get<std::string>(), "\n");
  for (const Json& step : report["slowest_steps"]) {
    text += cat("  ", formatted("%.0f%%", 100 * step["share"].get<double>()),
                " of the time: ", step["what"].get<std::string>(), "\n    ",
                step["advice"].get<std::string>(), "\n");
  }
  text += cat("\nFor the whole graph, ranked for ", report["aim"].get<std::string>(), "\n",
              as_table(rows));
  for (const auto& [name, reason] : report["unmeasured"].items())
    text += cat(name, " is not measured: ", reason.get<std::string>(), "\n");
  Rows memory{{"Training memory", "Parameters", "Gradients", "Activations", "Optimizer state"}};
  for (const auto& [precision, parts] : report["training_memory"].items())
    memory.push_back({precision, bytes(parts["parameters"]), bytes(parts["gradients"]),
                      bytes(parts["activations"]), bytes(parts["optimizer_state"])});
  std::fputs(cat(text, memory.size() > 1 ? "\n" + as_table(memory) : "").c_str(), stdout);
}

}  // namespace

int advise(const Options& options) {
  if (has_ending(options.graph, ".json"))
    throw UsageError("advise takes a graph, and not a saved plan");
  const Runtime runtime = runtime_for(options);
  const Workload loaded = load_workload(runtime, options, Inputs::random_where_missing);
  const Part& work = loaded.main_part();
  if (work.plan.outputs().empty())
    throw UsageError("advise compares outputs, and there is none: write NAME = overwrite(...)");
  const Backend& backend = loaded.backend;
  const std::string text =
      loaded.run_model ? work.plan.graph().to_text() : graph_text(options.graph, options);
  const auto analyze = [&](std::optional<DType> low) {
    return detail::analyze(text, work.plan.graph().inputs(), options.sizes, low);
  };
  const detail::AnalyzedGraph plain = analyze({});
  const Graph& graph = plain.graph;
  const NamedTensors data = data_of(work, plain, options.inputs.empty() && !loaded.run_model);
  Json report{{"backend", backend.name()},
              {"aim", options.aim},
              {"advice", Json::array()},
              {"unmeasured", Json::object()},
              {"training_memory", Json::object()}};

  std::deque<Variant> variants;
  const auto variant = [&](const Backend& on, const Graph& which,
                           const std::function<void(PlanOptions&)>& change) {
    PlanOptions planning = options.plan;
    planning.fuse = true;
    planning.tune = false;
    change(planning);
    return &variants.emplace_back(on, which, planning, data);
  };
  const auto as_is = [](PlanOptions&) {};
  const Variant* const usual = variant(backend, graph, as_is);
  std::vector<Technique> techniques{
      {"tuning", "--tune", usual,
       variant(backend, graph, [](PlanOptions& planning) { planning.tune = true; })}};
  // What is on by default is no advice, but scripts may read its gain.
  if (options.json)
    techniques.push_back(
        {"fusion", "on by default",
         variant(backend, graph, [](PlanOptions& planning) { planning.fuse = false; }), usual});
  if (options.json && backend.name() == "cpu") {
    const auto own_kernels = [](PlanOptions& planning) {
      planning.exclude.insert(planning.exclude.end(),
                              {"onednn/matmul", "onednn/eltwise", "onednn/convolution"});
    };
    techniques.push_back({"vectorization", "on by default",
                          variant(on_narrowest_vectors(options), graph, own_kernels), usual});
  } else if (options.json) {
    report["unmeasured"]["vectorization"] = "only cpu can run with narrower vectors";
  }
  const auto add_memory = [&](const std::string& precision, const detail::AnalyzedGraph& which) {
    if (const auto parts = detail::training_memory(backend, which, options.plan)) {
      report["training_memory"][precision] = {{"parameters", parts->parameters},
                                              {"gradients", parts->gradients},
                                              {"activations", parts->activations},
                                              {"optimizer_state", parts->optimizer_state}};
    }
  };
  add_memory("f32", plain);
  for (const DType low : {DType::f16, DType::bf16}) {
    const std::string name = "mixed " + to_string(low);
    const detail::AnalyzedGraph mixed = analyze(low);
    if (mixed.graph.to_text() == graph.to_text()) {
      report["unmeasured"][name] = "autocast changes nothing in this graph";
      continue;
    }
    techniques.push_back(
        {name, loaded.run_model ? cat("--precision ", low) : cat("autocast(..., dtype=", low, ")"),
         usual, variant(backend, mixed.graph, as_is)});
    add_memory(name, mixed);
  }

  std::vector<Tensor> inputs;
  for (const Port& port : graph.inputs()) inputs.push_back(data.at(port.name));
  const std::vector<Tensor> exact =
      detail::exact_outputs(graph, inputs, runtime.backend("reference"));
  for (Variant& each : variants) each.measure_error(exact);
  Roofs roofs(backend, options.plan);
  report["busy"] = roofs.is_busy();
  if (report["busy"]) std::fprintf(stderr, "kbay: warning: %s\n", kBusyWarning);
  report["slowest_steps"] =
      advice_for_slowest(usual->profile(options.seconds / 4, roofs), !loaded.run_model);
  constexpr int kFewestRounds = 7;
  const auto deadline = Clock::now() + std::chrono::duration<double>(options.seconds);
  for (int round = 0; round < kFewestRounds || Clock::now() < deadline; ++round) {
    for (Variant& each : variants) each.time_one_round();
  }

  std::vector<Json> rows;
  for (const Technique& technique : techniques) rows.push_back(technique.to_json(options.aim));
  std::ranges::sort(rows, std::greater(),
                    [](const Json& row) { return row["gain"].get<double>(); });
  report["advice"] = rows;
  options.json ? print_json(report) : print_advice(report);
  return 0;
}

}  // namespace kbay::cli

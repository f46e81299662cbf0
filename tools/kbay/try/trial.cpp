#include "try/trial.hpp"

#include "base/message.hpp"
#include "child.hpp"
#include "program.hpp"
#include "try/kernel_race.hpp"

namespace kbay::cli {
namespace {

using detail::cat;

/// Runs in the child process, and answers the parent's requests.
class KernelTester {
 public:
  KernelTester(const CompiledKernel& compiled, const KernelSource& source, const KernelGraph& graph,
               const Options& options, const Json& roofs)
      : compiled_(compiled),
        options_(options),
        // The engines get as many threads as the kernel.
        runtime_({.threads = options.threads > 0 || compiled.uses_threads ? options.threads : 1,
                  .log_level = LogLevel::error,
                  .errata_files = options.errata}),
        cpu_(with_equal_openmp_threads(runtime_.backend("cpu"))),
        kernel_(compiled, source, graph,
                source.is_cuda()
                    ? runtime_.backend(options.backend == "auto" ? "cuda" : options.backend)
                    : cpu_),
        roofs_key_(cat(kernel_.backend.name(), " ", detail::host_threads(kernel_.backend))),
        roofs_(kernel_.backend, options.plan, roofs.value(roofs_key_, Json::object())) {}

  Json operator()(const Json& request) {
    if (request.contains("start")) return start();
    const Sizes sizes = request["sizes"];
    if (request.contains("threads"))
      return {
          {"reason", is_reentrant(kernel_, data_for(sizes, 0), data_for(sizes, 1)) ? "" : "wrong"}};
    const TestData data = data_for(sizes, 0, request.value("inputs", InputKind::normal));
    // Where infinities meet sums that overflow, there is no single right result.
    if (request.value("inputs", InputKind::normal) == InputKind::extreme && !passes_on_cpu(data))
      return {{"reason", ""}};
    double error = 0;
    Json reply{{"reason", check_kernel(kernel_, data, &error)}, {"error", error}};
    if (!request.contains("race") || !reply["reason"].get<std::string>().empty()) return reply;
    const bool is_busy = roofs_.is_busy();
    Samples samples;
    reply.update(race_kernel(kernel_, data, options_, roofs_, samples));
    reply.update({{"busy", is_busy}, {"roofs", {{roofs_key_, roofs_.known}}}});
    if (!samples.empty()) reply["asm"] = compiled_.assembly(samples);
    return reply;
  }

 private:
  static Backend with_equal_openmp_threads(Backend cpu) {
    setenv("OMP_NUM_THREADS", cat(detail::host_threads(cpu)).c_str(), 1);
    // Idle OpenMP threads spin for about a millisecond: long enough to start the next call
    // together, which is what shows a data race, and short enough to wait for before an engine's
    // turn.
    setenv("GOMP_SPINCOUNT", "20000", 0);
    return cpu;
  }

  /// Roughly the cost of the float64 reference, in operations.
  [[nodiscard]] double cost_of(const Graph& graph) const {
    const detail::Work work = detail::total_of(detail::work_by_step(cpu_.plan(graph)));
    if (work.bytes > options_.most_bytes)
      detail::fail(ErrorCode::limit, "its tensors are past the limit of ",
                   detail::describe_bytes(static_cast<std::int64_t>(options_.most_bytes)));
    return work.flops + 10 * work.bytes;
  }

  TestData data_for(const Sizes& sizes, std::uint64_t variant, InputKind kind = InputKind::normal) {
    constexpr double kMostForReference = 3e7;
    constexpr double kSlowestRate = 2e7;  // operations in a second
    constexpr double kLeastTimeout = 3;
    const Graph graph = kernel_.graph.at(sizes);
    const double cost = cost_of(graph);
    kernel_.timeout = options_.call_timeout.value_or(kLeastTimeout + cost / kSlowestRate);
    // The reference engines would take minutes for a large product, so cpu's own compute it in f64.
    return {graph, sizes, cost <= kMostForReference ? runtime_.backend("reference") : cpu_,
            2 * options_.seed + variant, kind};
  }

  [[nodiscard]] bool passes_on_cpu(const TestData& data) const {
    const Plan plan = cpu_.plan(data.graph);
    std::vector<Tensor> inputs;
    for (const Port& port : plan.inputs())
      inputs.push_back(cpu_.upload(data.inputs[inputs.size()], port.spec));
    const std::vector<Tensor> outputs = plan.make_outputs(inputs);
    Context context(plan);
    plan.run(context, inputs, outputs);
    context.synchronize();
    return data.judge(outputs).empty();
  }

  [[nodiscard]] Json start() const {
    constexpr double kMostForAwkward = 3e6;
    const auto is_affordable = [&](const Graph& graph) {
      return cost_of(graph) <= kMostForAwkward;
    };
    return {{"backend", kernel_.backend.name()},
            {"description", kernel_.backend.description()},
            {"threads", detail::host_threads(kernel_.backend)},
            {"awkward", kernel_.graph.awkward_sizes(is_affordable)}};
  }

  const CompiledKernel& compiled_;
  const Options& options_;
  Runtime runtime_;
  Backend cpu_;
  LoadedKernel kernel_;
  std::string roofs_key_;
  Roofs roofs_;
};

class KernelTrial {
 public:
  KernelTrial(const CompiledKernel& compiled, const KernelSource& source, const KernelGraph& graph,
              const Options& options, Json& roofs, Json& report)
      : graph_(graph),
        options_(options),
        roofs_(roofs),
        report_(report),
        server_([&, tester = std::shared_ptr<KernelTester>()](const Json& request) mutable {
          if (!tester)
            tester = std::make_shared<KernelTester>(compiled, source, graph, options, roofs);
          return (*tester)(request);
        }) {}

  /// Returns why the kernel fails, or "".
  std::string run(const std::function<void()>& grown) {
    Json start = ask({{"start", true}});
    if (!start.contains("awkward")) return start["reason"];
    const std::vector<Sizes> awkward = start["awkward"];
    start.erase("awkward");
    start.erase("reason");
    report_.update(start);
    for (const Sizes& sizes : awkward) {
      if (const std::string reason = ask({{"sizes", sizes}})["reason"]; !reason.empty())
        return failure_at(sizes, reason);
      if (const std::string reason = check_other_inputs(sizes); !reason.empty())
        return failure_at(sizes, reason);
      passed_.push_back(sizes);
    }
    for (const Sizes& sizes : swept_combinations(options_)) {
      Json run = ask({{"sizes", sizes}, {"race", true}});
      if (const std::string reason = run["reason"]; !reason.empty())
        return failure_at(sizes, reason);
      if (const std::string reason = check_other_inputs(sizes); !reason.empty())
        return failure_at(sizes, reason);
      passed_.push_back(sizes);
      add_run(sizes, std::move(run));
      grown();
    }
    add_warnings(passed_[0]);
    return "";
  }

 private:
  /// The reply always has a `reason`. The child watches each call's time itself.
  Json ask(const Json& request) {
    constexpr double kLastResortSeconds = 86400;
    if (!child_) child_ = std::make_unique<Child>(server_);
    child_->ask(request, request.contains("race") ? kLastResortSeconds
                                                  : 60 + 40 * options_.call_timeout.value_or(0));
    Json reply = child_->reply();
    if (reply.contains("died")) child_.reset();
    if (!reply.contains("reason")) reply["reason"] = reply.value("died", reply.value("error", ""));
    return reply;
  }

  std::string reason_on(const Sizes& sizes, InputKind kind) {
    return ask({{"sizes", sizes}, {"inputs", kind}})["reason"];
  }

  /// Only the first sizes get these.
  std::string check_other_inputs(const Sizes& sizes) {
    constexpr std::pair<InputKind, const char*> kKinds[] = {
        {InputKind::large, "large inputs (floats times 50, and integers of any value)"},
        {InputKind::small, "small inputs (floats times 0.001)"},
        {InputKind::negative, "negative inputs, many of them equal"}};
    for (const auto& [kind, description] : kKinds) {
      if (const std::string reason = passed_.empty() ? reason_on(sizes, kind) : ""; !reason.empty())
        return reason.starts_with(kDataRace)
                   ? reason
                   : cat("it is right on standard normal inputs, and wrong on ", description, "\n",
                         reason);
    }
    return "";
  }

  /// Names the sizes, and the one that makes the difference from sizes that passed.
  std::string failure_at(const Sizes& sizes, const std::string& reason) {
    report_["failed_dims"] = sizes;
    if (graph_.size_names().empty()) return reason;
    std::string text = cat(reason, "\nIt fails at ", graph_.describe(sizes));
    if (passed_.empty()) return text;
    std::vector<std::string> changed;
    for (const std::string& name : graph_.size_names()) {
      if (passed_[0].at(name) != sizes.at(name))
        changed.push_back(cat(name, "=", passed_[0].at(name)));
    }
    return changed.empty() ? text : cat(text, ", and passes with ", detail::join(changed, " "));
  }

  void add_run(const Sizes& sizes, Json run) {
    if (run["busy"]) report_["busy"] = true;
    if (!run["busy"]) roofs_.update(run["roofs"]);
    if (run.contains("asm")) report_["code"]["asm"] = run["asm"];
    for (const char* const key : {"roofs", "asm", "busy", "reason"}) run.erase(key);
    for (const std::string& name : graph_.size_names()) run["dims"][name] = sizes.at(name);
    report_.update(run);
    report_["runs"].push_back(std::move(run));
    report_["checked_sizes"] = passed_.size();
  }

  /// Neither makes a kernel wrong as a function, but a plugin has to allow for them.
  void add_warnings(const Sizes& sizes) {
    constexpr double kLongCallMicroseconds = 2e3;
    report_["keeps_nan"] = std::ranges::all_of(
        std::array{InputKind::with_nan, InputKind::with_infinity, InputKind::extreme},
        [&](InputKind kind) { return reason_on(sizes, kind).empty(); });
    // With fixed sizes there are no small ones, and many calls would take too long.
    const bool is_quick =
        !graph_.size_names().empty() || report_["median_us"] < kLongCallMicroseconds;
    if (is_quick && report_["backend"] == "cpu")
      report_["reentrant"] =
          ask({{"sizes", sizes}, {"threads", true}})["reason"].get<std::string>().empty();
  }

  const KernelGraph& graph_;
  const Options& options_;
  Json& roofs_;
  Json& report_;
  Child::Server server_;
  std::unique_ptr<Child> child_;
  std::vector<Sizes> passed_;
};

/// Why there is no GPU to run on, or "". It is opened in a child, because this process forks again.
std::string missing_gpu(const Options& options) {
  if (!options.arch.empty()) return "--arch names a GPU that need not be here";
  Child probe([&](const Json&) {
    (void)Runtime({.log_level = LogLevel::off})
        .backend(options.backend == "auto" ? "cuda" : options.backend);
    return Json::object();
  });
  probe.ask(nullptr, options.timeout);
  const Json reply = probe.reply();
  return reply.value("died", reply.value("error", ""));
}

}  // namespace

Json failed_trial(const std::string& reason) {
  return {{"passed", false},       {"reason", reason},       {"status", "failed"},
          {"median_us", nullptr},  {"best_us", nullptr},     {"messages", ""},
          {"busy", false},         {"keeps_nan", nullptr},   {"reentrant", nullptr},
          {"runs", Json::array()}, {"code", Json::object()}, {"done", true}};
}

Json try_once(KernelSource source, const KernelGraph& graph, const Options& options, Json& roofs,
              const std::function<void(const Json&)>& show) {
  if (options.backend != "auto" && !options.backend.starts_with(source.is_cuda() ? "cuda" : "cpu"))
    throw UsageError("a .cu file runs on cuda and any other on cpu, so leave out --backend " +
                     options.backend);
  if (!options.arch.empty() && !source.is_cuda()) throw UsageError("--arch is for a .cu file");
  const std::string no_gpu = source.is_cuda() ? missing_gpu(options) : "";
  source.arch = no_gpu.empty() ? "native" : (options.arch.empty() ? "sm_90" : options.arch);
  const TemporaryFolder folder;
  const CompiledKernel compiled = compile_kernel(source, folder.path);

  Json report = failed_trial(compiled.failure);
  report.update(
      {{"file", source.file_name()},
       {"function", compiled.function},
       {"signature", graph.signature(compiled.function.empty() ? "kernel" : compiled.function,
                                     source.is_cuda())},
       {"messages", compiled.messages},
       {"openmp", compiled.uses_openmp},
       {"code", compiled.code}});
  if (!compiled.routines.empty()) report["code"]["asm"] = compiled.assembly({});
  if (!compiled.failure.empty()) return report;
  if (!no_gpu.empty()) {
    report.update(
        {{"status", "not run"},
         {"reason", cat("not run: it was only compiled, for ", source.arch, "; ", no_gpu)}});
    return report;
  }

  report.update({{"status", "running"}, {"done", false}});
  show(report);
  const std::string reason =
      KernelTrial(compiled, source, graph, options, roofs, report).run([&] { show(report); });
  report.update({{"passed", reason.empty()},
                 {"reason", reason},
                 {"status", reason.empty() ? "passed" : "failed"},
                 {"done", true}});
  if (!reason.empty()) report.update({{"median_us", nullptr}, {"best_us", nullptr}});
  return report;
}

}  // namespace kbay::cli

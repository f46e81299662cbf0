#include "print.hpp"
#include "workload.hpp"

namespace kbay::cli {
namespace {

// Called up front, so that a bad name does not fail only after a long run.
void check_output_name(const std::string& path) {
  if (!path.empty() && !has_ending(path, ".npy") && !has_ending(path, ".npz") &&
      !has_ending(path, ".safetensors")) {
    throw UsageError("-o '" + path + "': the name has to end in .npy, .npz or .safetensors");
  }
}

/// Reports to stderr, and adds to `json`.
void report_check(const CheckReport& report, const Plan& plan, const Options& options, Json& json) {
  bool passed = report.passed;
  std::size_t doubtful = 0;
  for (const auto& [step, line, result] : report.steps) {
    std::string verdict = result.passed ? "ok" : "FAILED";
    if (result.passed && result.unjudged > 0) {
      verdict = "could not judge " + std::to_string(result.unjudged) + " element(s)";
      ++doubtful;
    }
    std::fprintf(stderr, "check: %s%s: %s, relative error %.2g%s%s\n",
                 line > 0 ? ("line " + std::to_string(line) + ", ").c_str() : "",
                 describe(step).c_str(), verdict.c_str(), result.relative_error,
                 result.passed ? "" : ": ", result.reason.c_str());
    Json entry = to_json(step);
    entry.update({{"line", line},
                  {"passed", result.passed},
                  {"error", result.relative_error},
                  {"unjudged", result.unjudged},
                  {"reason", result.reason}});
    json["steps"].push_back(entry);
  }
  for (std::size_t i = 0; i < report.output_errors.size(); ++i) {
    const std::string& name = plan.outputs()[i].name;
    const bool within = !options.max_error || report.output_errors[i] <= *options.max_error;
    std::fprintf(stderr, "check: %s: end-to-end relative error %.2g%s\n", name.c_str(),
                 report.output_errors[i], within ? "" : ", above --max-error");
    json["errors"][name] = report.output_errors[i];
    passed = passed && within;
  }
  if (!passed) json["passed"] = false;
  if (passed && doubtful > 0) {
    std::fprintf(stderr,
                 "check: found no fault, but could not judge all of %zu step(s), where a correct "
                 "result may overflow, cancel or multiply a NaN by zero\n",
                 doubtful);
  } else {
    std::fputs(passed ? "check: passed\n" : "check: FAILED, so no output is written\n", stderr);
  }
}

void save(const std::string& path, const Outputs& outputs) {
  for (const auto& [name, tensor] : outputs) {
    if (tensor.dtype() == DType::bf16 && !has_ending(path, ".safetensors")) {
      std::fprintf(stderr,
                   "kbay: NumPy has no bf16, so '%s' is written as f32, exactly; .safetensors "
                   "keeps the type\n",
                   name.c_str());
    }
  }
  save_tensors(path, {outputs.begin(), outputs.end()});
}

void require_room(const std::string& path, std::size_t outputs) {
  if (has_ending(path, ".npy") && outputs != 1) {
    throw Error(ErrorCode::invalid_argument,
                "the graph has " + std::to_string(outputs) +
                    " outputs and a .npy file holds one: use .npz or .safetensors, or end the "
                    "graph with 'return NAME'");
  }
}

/// With --check, adds the result to `report`.
Outputs run_part(const Part& part, const Runtime& runtime, const Options& options, Json& report) {
  const std::vector<Tensor> tensors = part.plan.make_outputs(part.inputs);
  if (options.check) {
    report_check(check(part.plan, part.inputs, tensors, runtime.backend("reference")), part.plan,
                 options, report);
  } else {
    Context context(part.plan);
    part.plan.run(context, part.inputs, tensors);
    context.synchronize();
  }
  Outputs outputs;
  for (const Port& port : part.plan.outputs())
    outputs.emplace_back(port.name, tensors[outputs.size()]);
  return outputs;
}

}  // namespace

int run(const Options& given) {
  check_output_name(given.output);
  Options options = given;
  options.needs_plans = options.check;
  const Runtime runtime = runtime_for(options);
  const Workload work = load_workload(
      runtime, options, options.random ? Inputs::random_where_missing : Inputs::from_files);
  Outputs outputs = work.run_model ? work.run_model() : Outputs();
  require_room(options.output,
               work.run_model ? outputs.size() : work.parts[0].plan.outputs().size());
  Json report{{"passed", true}, {"steps", Json::array()}, {"errors", Json::object()}};
  for (const Part& part : work.parts) {
    Outputs own = run_part(part, runtime, options, report);
    if (!work.run_model) outputs = std::move(own);
  }

  Json json{{"backend", work.backend.name()}, {"outputs", Json::array()}};
  if (options.check) json["check"] = report;
  const bool passed = report["passed"];
  const bool prints = passed && options.output.empty();
  if (passed && !prints) save(options.output, outputs);
  for (const auto& [name, tensor] : outputs) {
    json["outputs"].push_back(
        {{"name", name}, {"dtype", to_string(tensor.dtype())}, {"shape", tensor.shape()}});
    if (prints && options.json) json["outputs"].back()["values"] = to_json(tensor);
    if (prints && !options.json) print_tensor(name, tensor);
  }
  if (options.json) print_json(json);
  return passed ? 0 : 1;
}

}  // namespace kbay::cli

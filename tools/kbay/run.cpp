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

/// Reports to stderr and into `json`, and returns whether the check passed.
bool report_check(const CheckReport& report, const Plan& plan, const Options& options, Json& json) {
  bool passed = report.passed;
  json = {{"passed", passed}, {"steps", Json::array()}, {"errors", Json::object()}};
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
  json["passed"] = passed;
  if (passed && doubtful > 0) {
    std::fprintf(stderr,
                 "check: found no fault, but could not judge all of %zu step(s), where a correct "
                 "result may overflow, cancel or multiply a NaN by zero\n",
                 doubtful);
  } else {
    std::fputs(passed ? "check: passed\n" : "check: FAILED, so no output is written\n", stderr);
  }
  return passed;
}

void save(const std::string& path, const Plan& plan, const std::vector<Tensor>& outputs) {
  NamedTensors named;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = plan.outputs()[i].name;
    named[name] = outputs[i];
    if (outputs[i].dtype() == DType::bf16 && !has_ending(path, ".safetensors")) {
      std::fprintf(stderr,
                   "kbay: NumPy has no bf16, so '%s' is written as f32, exactly; .safetensors "
                   "keeps the type\n",
                   name.c_str());
    }
  }
  save_tensors(path, named);
}

}  // namespace

int run(const Options& options) {
  check_output_name(options.output);
  const Runtime runtime = runtime_for(options);
  const Workload work = load_workload(
      runtime, options, options.random ? Inputs::random_where_missing : Inputs::from_files);
  const std::vector<Port>& ports = work.plan.outputs();
  if (has_ending(options.output, ".npy") && ports.size() != 1) {
    throw Error(ErrorCode::invalid_argument,
                "the graph has " + std::to_string(ports.size()) +
                    " outputs and a .npy file holds one: use .npz or .safetensors, or end the "
                    "graph with 'return NAME'");
  }

  const std::vector<Tensor> outputs = work.plan.make_outputs(work.inputs);
  Json json{{"backend", work.backend.name()}, {"outputs", Json::array()}};
  bool passed = true;
  if (options.check) {
    passed = report_check(check(work.plan, work.inputs, outputs, runtime.backend("reference")),
                          work.plan, options, json["check"]);
  } else {
    Context context(work.plan);
    work.plan.run(context, work.inputs, outputs);
    context.synchronize();
  }

  const bool prints = passed && options.output.empty();
  if (passed && !prints) save(options.output, work.plan, outputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    json["outputs"].push_back({{"name", ports[i].name},
                               {"dtype", to_string(outputs[i].dtype())},
                               {"shape", outputs[i].shape()}});
    if (prints && options.json) json["outputs"][i]["values"] = to_json(outputs[i]);
    if (prints && !options.json) print_tensor(ports[i].name, outputs[i]);
  }
  if (options.json) print_json(json);
  return passed ? 0 : 1;
}

}  // namespace kbay::cli

#include <filesystem>
#include <fstream>

#include "print.hpp"
#include "workload.hpp"

namespace kbay::cli {
namespace {

namespace fs = std::filesystem;

/// A new or empty folder, so that no earlier reproducer is overwritten.
fs::path new_folder(const std::string& wanted) {
  fs::path stem = wanted.empty() ? "kbay-reproducer" : wanted;
  if (!stem.has_filename()) stem = stem.parent_path();
  std::error_code problem;
  if (!wanted.empty() && fs::is_directory(stem, problem)) {
    if (fs::is_empty(stem, problem)) return stem;
    stem /= "kbay-reproducer";
  }
  for (int attempt = 1;; ++attempt) {
    const fs::path folder = stem.string() + (attempt == 1 ? "" : "-" + std::to_string(attempt));
    if (fs::exists(fs::symlink_status(folder, problem))) continue;
    if (fs::create_directories(folder, problem)) return folder;
    if (problem)
      throw Error(ErrorCode::file, "cannot make '" + folder.string() + "': " + problem.message());
  }
}

/// Adds the folder and the command to `json`.
void save_reproducer(const Difference& found, const Options& options, Json& json) {
  const fs::path folder = new_folder(options.output);
  const fs::path graph = folder / "step.kb";
  const fs::path inputs = folder / "inputs.safetensors";
  save_tensors(inputs, found.inputs);
  if (!(std::ofstream(graph) << found.graph << std::flush))
    throw Error(ErrorCode::file, "cannot write '" + graph.string() + "'");
  const StepInfo& step = found.step;
  json["reproducer"] = folder.string();
  json["command"] = "kbay diff " + shell_word(graph) + " " + shell_word(inputs) + " --backend " +
                    shell_word(json["backend"]) + " --against " + shell_word(json["against"]) +
                    " --engine " +
                    shell_word(step.engine + (step.knobs.empty() ? "" : ":" + step.knobs)) +
                    (options.threads > 0 ? " --threads " + std::to_string(options.threads) : "") +
                    (step.tf32 ? " --allow-tf32" : "") + (step.int8 ? " --allow-int8" : "");
}

}  // namespace

int diff(const Options& options) {
  const Runtime runtime = runtime_for(options);
  const Backend other = runtime.backend(options.against);
  const Workload work = load_workload(runtime, options, Inputs::random_where_missing);
  std::optional<Difference> found;
  std::size_t steps = 0;
  for (const Part& part : work.parts) {
    if (!found) {
      found = kbay::diff(part.plan, part.inputs, other);
      if (found) found->index += steps;
    }
    steps += part.plan.steps().size();
  }
  Json json{{"backend", work.backend.name()},
            {"against", other.name()},
            {"passed", !found},
            {"step_count", steps}};
  if (!found) {
    if (!options.json)
      std::printf("%s and %s%s agree on all %zu step(s)\n", work.backend.name().c_str(),
                  other.name() == work.backend.name() ? "stock " : "", other.name().c_str(), steps);
    if (options.json) print_json(json);
    return 0;
  }

  json["step"] = to_json(found->step);
  json["step"].update({{"index", found->index},
                       {"line", found->line},
                       {"worst", found->worst},
                       {"reason", found->reason}});
  if (!options.json)
    std::printf("step %zu of %zu: %s\n", found->index + 1, steps, found->reason.c_str());
  try {
    save_reproducer(*found, options, json);
    if (!options.json)
      std::printf("to reproduce it:\n  %s\n", json["command"].get<std::string>().c_str());
  } catch (const Error& error) {
    std::fprintf(stderr, "kbay: no reproducer is saved: %s\n", error.what());
  }
  if (options.json) print_json(json);
  return 1;
}

}  // namespace kbay::cli

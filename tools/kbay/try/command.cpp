// kbay try
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/file.hpp"
#include "try/emit_plugin.hpp"
#include "try/trial.hpp"
#include "workload.hpp"

namespace kbay::cli {
namespace {

volatile std::sig_atomic_t is_interrupted = 0;

KernelSource source_of(const Options& options) {
  return {options.kernel, options.compiler_flags, ""};
}

KernelGraph graph_of(const Options& options) {
  if (has_ending(options.graph, ".onnx") || has_ending(options.graph, ".json"))
    throw UsageError("try takes graph text or a .kb file, and not a model or a saved plan");
  KernelGraph graph(graph_text(options.graph, options), options.sizes);
  for (const auto& [name, size] : options.sizes) {
    if (std::ranges::count(graph.size_names(), name) == 0)
      throw UsageError("--dim " + name + ": the graph has no size of that name");
  }
  return graph;
}

void publish(const Json& report, const Options& options) {
  options.json ? print_json(report)
               : void(std::fputs(trial_as_text(report, options.shows_code).c_str(), stdout));
  std::fflush(stdout);
  if (report["passed"] && !options.output.empty())
    detail::replace_file(options.output, sweep_as_svg(report));
}

/// Changes when a file is written, and also when an editor replaces it by a new one.
std::string stamp_of_files(const Options& options) {
  std::string stamp;
  for (const std::string& path : {options.kernel, options.graph}) {
    struct stat status{};
    if (stat(path.c_str(), &status) == 0)
      stamp += detail::cat(status.st_ino, " ", status.st_size, " ", status.st_mtim.tv_sec, " ",
                           status.st_mtim.tv_nsec, " ");
  }
  return stamp;
}

int watch(const Options& options) {
  constexpr std::chrono::milliseconds kPollPeriod(30);
  (void)graph_of(options);  // a wrong command line ends it at once
  Json roofs = Json::object();
  std::string tried = "nothing";
  for (std::string seen; is_interrupted == 0; std::this_thread::sleep_for(kPollPeriod)) {
    // A file that is the same at two polls is no longer being written.
    if (std::exchange(seen, stamp_of_files(options)) != stamp_of_files(options) || seen == tried)
      continue;
    tried = seen;
    Json report;
    try {
      report = try_once(source_of(options), graph_of(options), options, roofs, [](const Json&) {});
    } catch (const std::runtime_error& error) {
      report = failed_trial(error.what());
    }
    if (is_interrupted != 0) break;
    publish(report, options);
    std::fprintf(stderr, "\nkbay: waiting for the next save; Ctrl+C ends it\n\n");
  }
  return 0;
}

}  // namespace

int try_kernel(const Options& options) {
  if (!options.output.empty() && options.swept_sizes.empty())
    throw UsageError(
        "-o writes the plot of a sweep, so give a size several values, as in --dim N=64,256");
  // Ctrl+C ends the children, and this process then removes its temporary files.
  std::signal(SIGINT, [](int) { is_interrupted = 1; });
  if (options.watches) return watch(options);
  const KernelGraph graph = graph_of(options);
  std::optional<KernelPlugin> plugin;
  if (!options.plugin_folder.empty())
    plugin.emplace(options.plugin_folder, source_of(options), graph);
  Json roofs = Json::object();
  const Json report = try_once(source_of(options), graph, options, roofs, [](const Json&) {});
  if (is_interrupted != 0) return 128 + SIGINT;
  publish(report, options);
  if (plugin && (report["passed"] || report["status"] == "not run"))
    std::fputs(("\n" + plugin->write(report)).c_str(), options.json ? stderr : stdout);
  return report["passed"] ? 0 : 1;
}

}  // namespace kbay::cli

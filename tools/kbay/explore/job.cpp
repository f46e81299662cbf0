// One request of the page, in a process of its own.
#include <iostream>
#include <thread>

#include "base/file.hpp"
#include "explore/exploration.hpp"
#include "try/trial.hpp"

namespace kbay::cli {
namespace {

/// Each line is a whole report. The server takes `roofs` from it for later jobs.
void send_report(Json report, const Json& roofs) {
  report["roofs"] = roofs;
  print_json(report);
  std::fflush(stdout);
  // Let the browser finish rendering: it runs on this machine, and would disturb the next timings.
  if (!report["done"]) std::this_thread::sleep_for(std::chrono::milliseconds(150));
}

void try_typed_kernel(const Json& job, Options options, Json& roofs) {
  // The server has made this folder for the job.
  const std::string folder = std::filesystem::temp_directory_path() / "";
  const KernelSource source{folder + "kernel." + job["language"].get<std::string>(), job["flags"],
                            ""};
  detail::replace_file(source.path, job["kernel"].get<std::string>());
  options.arch.clear();
  options.backend = "auto";
  options.threads = job.value("threads", options.threads);
  options.seconds *= 2.5;  // one race here, against one for each step in the other panes
  const auto show = [&](Json report) {
    for (const char* const key : {"messages", "reason"})
      report[key] = filled(report[key], {{folder, ""}});
    send_report(std::move(report), roofs);
  };
  show(try_once(source, KernelGraph(job["graph"], options.sizes), options, roofs, show));
}

}  // namespace

int do_job(Options options) {
  const Json job = Json::parse(std::cin);
  Json roofs = job["roofs"];
  options.most_bytes = 1 << 30;
  try {
    if (job.contains("sizes") && !job["is_model"]) {
      options.sizes.clear();
      const std::string sizes = job["sizes"];
      for (const std::string_view size : detail::split(sizes, ' '))
        add_size(options, std::string(size));
    }
    if (job.contains("kernel")) {
      try_typed_kernel(job, options, roofs);
      return 0;
    }
    for (const auto& [name, values] : options.swept_sizes) options.sizes[name] = values.back();
    options.arch = job["arch"];
    explore_graph({job["graph"], job["is_model"], job["variants"]}, options, roofs,
                  [&](const Json& report) { send_report(report, roofs); });
  } catch (const std::runtime_error& error) {
    send_report(report_of_failure(job, error.what()), roofs);
  }
  return 0;
}

Json report_of_failure(const Json& job, const std::string& cause) {
  if (job.contains("kernel")) return failed_trial(cause);
  return {{"done", true},
          {"backends", Json::array()},
          {"error", {{"message", cause}, {"line", 0}, {"column", 0}}}};
}

}  // namespace kbay::cli

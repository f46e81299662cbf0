#pragma once

#include "commands.hpp"
#include "print.hpp"

namespace kbay::cli {

/// What to explore.
struct Subject {
  std::string text;
  /// The text is that of the ONNX model on the command line, whose weights are then used.
  bool is_model = false;
  /// Further panes: each has a backend's `name`, and `settings` of `threads`, `isa` and `tune`.
  Json variants = Json::array();
};

/// Builds the report of docs/explore.md, and calls `show` whenever it grows: first with the plans,
/// then the code, then the timings. Engines run in child processes. `roofs` caches each device's
/// measured peak rates, and is updated.
Json explore_graph(const Subject& subject, const Options& options, Json& roofs,
                   const std::function<void(const Json&)>& show);

/// `kbay explore --stream`: does one job of the server, from stdin, and prints JSON lines.
int do_job(Options options);
Json report_of_failure(const Json& job, const std::string& cause);

std::string report_as_table(const Json& report);
/// "M=256 N=64"
std::string sizes_text(const Options& options);
/// The page, with `state` for its script.
std::string page_with(const Json& state);

int serve(const Options& options);

}  // namespace kbay::cli

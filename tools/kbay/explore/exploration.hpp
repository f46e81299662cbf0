#pragma once

#include "commands.hpp"
#include "print.hpp"

namespace kbay::cli {

/// Builds the report of docs/explore.md, and calls `show` whenever it grows: first with the plans,
/// then the code, then the timings. Engines run in child processes. `limits` caches each device's
/// measured peak rates, and is updated.
Json explore_graph(const std::string& text, const Options& options, Json& limits,
                   const std::function<void(const Json&)>& show);

std::string report_as_table(const Json& report);
/// The page, with `state` for its script.
std::string page_with(const Json& state);

int serve(const Options& options);

}  // namespace kbay::cli

// kbay explore, as a table and as a page.
#include <iostream>
#include <thread>

#include "base/file.hpp"
#include "explore/exploration.hpp"
#include "texts.hpp"
#include "workload.hpp"

namespace kbay::cli {
namespace {

using detail::cat;
using detail::join;

std::string words(const Json& list) { return join(list.get<std::vector<std::string>>(), " "); }

std::string number(const Json& value, const char* format, double factor = 1) {
  return value.is_null() ? "-" : formatted(format, value.get<double>() * factor);
}

std::string selector(const Json& holder, const char* key) {
  const std::string knobs = holder["knobs"];
  return cat(holder[key].get<std::string>(), knobs.empty() ? "" : ":", knobs);
}

std::string contest_as_table(const Json& pane, std::size_t contest) {
  Rows rows{{"  Engine", "Status", "Time", "Roofline", "Workspace", "Error", "Code"}};
  std::string reasons;
  for (const Json& engine : pane["engines"]) {
    if (engine["contest"] != contest) continue;
    const std::string status = engine["status"];
    if (const std::string reason = engine["reason"]; !reason.empty())
      reasons += cat("    ", selector(engine, "name"), ", ", status, ": ", reason, "\n");
    if (engine["steps"].empty()) continue;
    std::vector<std::string> languages;
    for (const auto& entry : engine["code"].items()) languages.push_back(entry.key());
    rows.push_back(
        {cat("  ", selector(engine, "name"),
             engine["steps"].size() > 1 ? cat(" (", engine["steps"].size(), " steps)") : ""),
         status, pane["runs"] ? number(engine["median_us"], "%.2f us") : "not run",
         number(engine["roofline"], "%.0f%%", 100),
         detail::describe_bytes(engine["workspace_bytes"]), number(engine["error"], "%.1e"),
         join(languages, " ")});
  }
  const Json& about = pane["contests"][contest];
  return cat("\n  ", words(about["ops"]), ", from ", about["op"].get<std::string>(), "\n",
             as_table(rows), reasons);
}

/// Prints each version of the report as a JSON line, which the server forwards to the browser.
int stream(Options options) {
  const Json request = Json::parse(std::cin);
  options.arch = request["arch"];
  options.most_bytes = 1 << 30;
  Json limits = request["limits"];
  explore_graph(request["graph"], options, limits, [](const Json& report) {
    print_json(report);
    std::fflush(stdout);
    // Let the browser finish rendering: it runs on this machine, and would disturb the next
    // timings.
    if (!report["done"]) std::this_thread::sleep_for(std::chrono::milliseconds(150));
  });
  return 0;
}

}  // namespace

std::string report_as_table(const Json& report) {
  std::string text;
  for (const Json& pane : report["backends"]) {
    text += cat(text.empty() ? "" : "\n", pane["name"].get<std::string>(), ": ");
    if (!pane.contains("steps")) {
      text += pane["problem"].get<std::string>() + "\n";
      continue;
    }
    text += cat(pane["description"].get<std::string>(), "; ",
                pane["runs"] ? number(pane["median_us"], "%.2f us in all") : "not run", "\n");
    for (std::size_t i = 0; const Json& step : pane["steps"])
      text += cat("  ", ++i, ". ", selector(step, "engine"), ": ", words(step["ops"]), "\n");
    if (!pane["passes"].empty()) text += cat("  ", describe_passes(pane["passes"]), "\n");
    text += cat(
        "  ",
        describe_estimate(pane["launches"], pane["estimated_bytes"], pane["estimated_least_us"]),
        "\n");
    for (std::size_t contest = 0; contest < pane["contests"].size(); ++contest)
      text += contest_as_table(pane, contest);
  }
  return text;
}

std::string page_with(const Json& state) {
  // Escape '<', the only character that could end the script element early.
  const std::string data =
      filled(state.dump(-1, ' ', false, Json::error_handler_t::replace), {{"<", "\\u003c"}});
  const std::string page = filled(
      texts::page, {{"@STYLE@", texts::style},
                    {"@SCRIPT@", cat(texts::code, texts::drawing, texts::panes, texts::editor)}});
  return filled(page, {{"@STATE@", data}});
}

int explore(const Options& options) {
  if (options.stream) return stream(options);
  if (options.serve) return serve(options);
  if (options.graph.empty()) throw UsageError("explore needs a GRAPH, or --serve");
  Json limits = Json::object();
  const Json report =
      explore_graph(graph_text(options.graph, options), options, limits, [](const Json&) {});
  if (!report["error"].is_null()) throw Error(ErrorCode::syntax, report["error"]["message"]);
  options.json ? print_json(report) : void(std::fputs(report_as_table(report).c_str(), stdout));
  if (!options.output.empty())
    detail::replace_file(options.output, page_with({{"report", report}}));
  for (const Json& pane : report["backends"]) {
    if (!pane.contains("steps") && (pane.contains("arch") || options.backend != "auto"))
      throw Error(ErrorCode::unavailable, pane["problem"]);
  }
  return 0;
}

}  // namespace kbay::cli

// kbay explore, as a table and as a page.
#include "base/file.hpp"
#include "explore/exploration.hpp"
#include "explore/step_table.hpp"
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
  Rows rows{{"  Engine", "Status", "Time", "Of the roof", "Workspace", "Error", "Code"}};
  std::string reasons;
  const Json* fastest = nullptr;
  for (const Json& engine : pane["engines"]) {
    if (engine["contest"] == contest && !engine["median_us"].is_null() &&
        (fastest == nullptr || engine["median_us"] < (*fastest)["median_us"]))
      fastest = &engine;
  }
  if (fastest != nullptr && (*fastest)["status"] != "chosen")
    reasons =
        "    The plan's choice is by estimate, or with --tune needs a lead of 3% beyond the noise "
        "to change.\n";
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
         status + (&engine == fastest ? ", fastest" : ""),
         pane["runs"] ? number(engine["median_us"], "%.2f us") : "not run", describe_place(engine),
         detail::describe_bytes(engine["workspace_bytes"]), number(engine["error"], "%.1e"),
         join(languages, " ")});
  }
  const Json& about = pane["contests"][contest];
  return cat("\n  ", words(about["ops"]), ", from ", about["op"].get<std::string>(), "\n",
             as_table(rows), reasons);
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
    if (pane["busy"]) text += cat("  warning: ", kBusyWarning, "\n");
    if (pane.contains("unmeasured"))
      text += cat("  the whole plan is not timed: ", pane["unmeasured"].get<std::string>(), "\n");
    if (pane["steps"].size() > 1 && !pane["median_us"].is_null())
      text += "\n" + step_table(pane["steps"]);
    for (std::size_t contest = 0; contest < pane["contests"].size(); ++contest)
      text += contest_as_table(pane, contest);
  }
  return text;
}

std::string sizes_text(const Options& options) {
  std::vector<std::string> parts;
  for (const auto& [name, size] : options.sizes) parts.push_back(cat(name, "=", size));
  return join(parts, " ");
}

std::string page_with(const Json& state) {
  // Escape '<', the only character that could end the script element early.
  const std::string data =
      filled(state.dump(-1, ' ', false, Json::error_handler_t::replace), {{"<", "\\u003c"}});
  const std::string page = filled(
      texts::page, {{"@STYLE@", texts::style},
                    {"@SCRIPT@", cat(texts::code, texts::difference, texts::examples, texts::editor,
                                     texts::drawing, texts::panes, texts::profile,
                                     texts::kernel_pane, texts::session, texts::app)}});
  return filled(page, {{"@STATE@", data}});
}

int explore(const Options& options) {
  if (options.stream) return do_job(options);
  if (options.serve) return serve(options);
  if (options.graph.empty()) throw UsageError("explore needs a GRAPH, or --serve");
  Json roofs = Json::object();
  const Json report =
      explore_graph({graph_text(options.graph, options), has_ending(options.graph, ".onnx")},
                    options, roofs, [](const Json&) {});
  if (!report["error"].is_null()) throw Error(ErrorCode::syntax, report["error"]["message"]);
  options.json ? print_json(report) : void(std::fputs(report_as_table(report).c_str(), stdout));
  if (!options.output.empty())
    detail::replace_file(options.output,
                         page_with({{"report", report}, {"sizes", sizes_text(options)}}));
  for (const Json& pane : report["backends"]) {
    if (!pane.contains("steps") && (pane.contains("arch") || options.backend != "auto"))
      throw Error(ErrorCode::unavailable, pane["problem"]);
  }
  return 0;
}

}  // namespace kbay::cli

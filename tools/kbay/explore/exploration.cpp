#include "explore/exploration.hpp"

#include "base/message.hpp"
#include "child.hpp"
#include "explore/disassembly.hpp"
#include "explore/engine_report.hpp"
#include "explore/limits.hpp"
#include "loader/absent.hpp"

namespace kbay::cli {
namespace {

using detail::cat;

Runtime quiet_runtime(const Options& options) {
  return Runtime(
      {.threads = options.threads, .log_level = LogLevel::error, .errata_files = options.errata});
}

std::string translate(std::string& language, std::string bytes) {
  if (language != "cubin") return bytes;
  language = "sass";
  return disassemble_cubin(bytes);
}

/// Runs in a child process. Returns the graph's parse error, or the backends to show.
Json find_panes(const std::string& text, const Options& options) {
  const Runtime runtime = quiet_runtime(options);
  try {
    (void)Graph::parse(text, {}, {}, options.sizes);
  } catch (const Error& error) {
    const std::string message = error.what();
    const auto number_after = [&](std::string_view word) {
      return message.starts_with("line ")
                 ? std::stoi(message.substr(message.find(word) + word.size()))
                 : 0;
    };
    return {{"fault",
             {{"message", message},
              {"line", number_after("line ")},
              {"column", number_after("column ")}}}};
  }
  Json panes = Json::array();
  if (options.backend != "auto") panes.push_back({{"name", options.backend}, {"problem", ""}});
  for (const BackendStatus& status :
       options.backend == "auto" ? runtime.backends() : std::vector<BackendStatus>()) {
    // Skip the slow reference backend. With `arch`, also skip unavailable backends, since its pane
    // shows more.
    if (status.name != "reference" && (status.available || options.arch.empty()))
      panes.push_back({{"name", status.name}, {"problem", status.reason}});
  }
  if (!options.arch.empty())
    panes.push_back({{"name", options.arch}, {"problem", ""}, {"arch", options.arch}});
  return {{"panes", panes}};
}

/// Runs in a child process, and answers requests from one backend's EngineReport, which is built on
/// first use.
class Explorer {
 public:
  Explorer(std::string text, const Options& options, const Json& pane)
      : text_(std::move(text)),
        options_(options),
        name_(pane["name"]),
        arch_(pane.value("arch", "")) {}

  Json operator()(const Json& request) {
    if (!engine_report_) open();
    if (request.contains("code"))
      return {{"code", engine_report_->code(request["code"], translate)}};
    if (request.contains("measure"))
      return {{"results",
               engine_report_->measure(request["measure"], options_.seconds, disassemble_running)}};
    if (request.contains("limits")) {
      const Limits limits = measure_limits(*backend_, request["limits"], options_.plan);
      return {{"flops_per_second", limits.flops_per_second},
              {"bytes_per_second", limits.bytes_per_second}};
    }
    const Plan& plan = engine_report_->plan();
    if (request.contains("whole"))
      return {{"median_us",
               1e6 * plan.median_seconds(random_inputs_for(*backend_, plan), options_.seconds)}};
    Json outline{{"name", backend_->name()}, {"description", backend_->description()}};
    outline.update(engine_report_->outline());
    return outline;
  }

 private:
  void open() {
    const Runtime runtime = quiet_runtime(options_);
    backend_ = arch_.empty() ? runtime.backend(name_) : detail::absent_backend(runtime, arch_);
    engine_report_ = std::make_shared<detail::EngineReport>(
        *backend_, Graph::parse(text_, {}, {}, options_.sizes), options_.plan);
  }

  std::string text_;
  const Options& options_;
  std::string name_;
  std::string arch_;
  std::optional<Backend> backend_;
  std::shared_ptr<detail::EngineReport> engine_report_;
};

std::string problem_in(const Json& reply) { return reply.value("died", reply.value("error", "")); }

/// One backend's part of the report.
class Pane {
 public:
  Pane(const std::string& text, const Options& options, Json& pane)
      : options_(options), explorer_(text, options, pane), pane_(pane) {}

  void outline() {
    pane_.update(
        {{"runs", !pane_.contains("arch")}, {"median_us", nullptr}, {"engines", Json::array()}});
    if (!pane_["problem"].get<std::string>().empty()) return;
    const Json reply = ask(Json::object());
    reply.contains("engines") ? pane_.update(reply) : void(pane_["problem"] = problem_in(reply));
  }

  void add_code() {
    for (std::size_t i = 0; i < pane_["engines"].size(); ++i) {
      Json& engine = pane_["engines"][i];
      if (engine["steps"].empty()) continue;
      const Json reply = ask({{"code", i}});
      engine["code"] =
          reply.contains("code") ? reply["code"] : Json{{"problem", problem_in(reply)}};
    }
  }

  void add_times(Json& limits, const std::function<void()>& grown) {
    if (!pane_["runs"] || !pane_.contains("contests")) return;
    bool is_sound = true;
    auto shown = std::chrono::steady_clock::now();
    for (std::size_t contest = 0; contest < pane_["contests"].size(); ++contest) {
      std::vector<std::size_t> rivals;
      for (std::size_t i = 0; i < pane_["engines"].size(); ++i) {
        if (pane_["engines"][i]["contest"] == contest && !pane_["engines"][i]["steps"].empty())
          rivals.push_back(i);
      }
      if (pane_["contests"][contest]["bytes"] > options_.most_bytes) {
        for (const std::size_t i : rivals)
          pane_["engines"][i]["reason"] = "its tensors are past the limit, so it is not run";
        is_sound = false;
        continue;
      }
      if (!rivals.empty()) measure(rivals);
      add_shares(rivals, pane_["contests"][contest], limits);
      if (std::chrono::steady_clock::now() - shown < std::chrono::seconds(1)) continue;
      grown();
      shown = std::chrono::steady_clock::now();
    }
    if (is_sound) pane_["median_us"] = ask({{"whole", true}}).value("median_us", Json());
    child_.reset();
    grown();
  }

 private:
  Json ask(const Json& request) {
    if (!child_) child_ = std::make_unique<Child>(explorer_);
    child_->ask(request, options_.timeout);
    Json reply = child_->reply();
    if (reply.contains("died")) child_.reset();
    return reply;
  }

  void measure(const std::vector<std::size_t>& rivals) {
    const Json reply = ask({{"measure", rivals}});
    for (std::size_t i = 0; i < rivals.size(); ++i) {
      Json& engine = pane_["engines"][rivals[i]];
      if (reply.contains("results")) {
        engine.update(reply["results"][i], true);
      } else if (rivals.size() > 1) {
        measure({rivals[i]});  // measure it alone, to find the failing engine
      } else {
        engine.update({{"status", "failed"}, {"reason", problem_in(reply)}});
      }
    }
  }

  void add_shares(const std::vector<std::size_t>& rivals, const Json& contest, Json& known) {
    Json& found =
        known[cat(pane_["name"].get<std::string>(), " ", contest["dtype"].get<std::string>())];
    if (!found.contains("flops_per_second")) found = ask({{"limits", contest["dtype"]}});
    if (!found.contains("flops_per_second")) return;
    pane_["limits"][contest["dtype"].get<std::string>()] = found;
    const double least = Limits{found["flops_per_second"], found["bytes_per_second"]}.seconds(
        contest["flops"], contest["bytes"]);
    for (const std::size_t i : rivals) {
      Json& engine = pane_["engines"][i];
      if (!engine["median_us"].is_null())
        engine["roofline"] = least * 1e6 / engine["median_us"].get<double>();
    }
  }

  const Options& options_;
  Explorer explorer_;
  Json& pane_;
  std::unique_ptr<Child> child_;
};

}  // namespace

Json explore_graph(const std::string& text, const Options& options, Json& limits,
                   const std::function<void(const Json&)>& show) {
  Json report{{"graph", text}, {"done", false}, {"error", nullptr}, {"backends", Json::array()}};
  const auto grown = [&] { show(report); };
  {
    Child scout([&](const Json&) { return find_panes(text, options); });
    scout.ask(nullptr, options.timeout);
    const Json found = scout.reply();
    if (found.contains("panes")) report["backends"] = found["panes"];
    if (!found.contains("panes"))
      report["error"] =
          found.value("fault", Json{{"message", problem_in(found)}, {"line", 0}, {"column", 0}});
  }
  std::vector<Pane> panes;
  for (Json& pane : report["backends"]) panes.emplace_back(text, options, pane).outline();
  grown();
  for (Pane& pane : panes) {
    pane.add_code();
    grown();
  }
  for (Pane& pane : panes) pane.add_times(limits, grown);
  report["done"] = true;
  grown();
  return report;
}

}  // namespace kbay::cli

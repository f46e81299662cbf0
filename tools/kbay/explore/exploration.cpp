#include "explore/exploration.hpp"

#include "base/message.hpp"
#include "child.hpp"
#include "explore/disassembly.hpp"
#include "explore/engine_report.hpp"
#include "explore/step_table.hpp"
#include "loader/absent.hpp"
#include "workload.hpp"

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
Json find_panes(const Subject& subject, const Options& options) {
  const Runtime runtime = quiet_runtime(options);
  try {
    (void)Graph::parse(subject.text, {}, {}, options.sizes);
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
  for (Json variant : subject.variants) {
    variant["problem"] = "";
    panes.push_back(variant);
  }
  return {{"panes", panes}};
}

/// Runs in a child process, and answers requests from one backend's EngineReport, which is built on
/// first use.
class Explorer {
 public:
  Explorer(const Subject& subject, Options options, const Json& pane, const Json& known_roofs)
      : subject_(subject),
        options_(std::move(options)),
        name_(pane["name"]),
        arch_(pane.value("arch", "")),
        known_roofs_(known_roofs) {
    const Json settings = pane.value("settings", Json::object());
    options_.threads = settings.value("threads", options_.threads);
    options_.plan.tune = settings.value("tune", options_.plan.tune);
    isa_ = settings.value("isa", "");
  }

  Json operator()(const Json& request) {
    if (!engine_report_) open();
    if (request.contains("code"))
      return {{"code", engine_report_->code(request["code"], translate)}};
    if (request.empty()) {
      Json outline{{"name", backend_->name()},
                   {"description", backend_->description()},
                   {"threads", detail::host_threads(*backend_)}};
      outline.update(engine_report_->outline());
      return outline;
    }
    Json reply = request.contains("measure") ? measure(request["measure"])
                 : request.contains("place") ? place(request["place"])
                                             : profile();
    reply["roofs"] = {{roofs_key(), roofs_->known}};
    return reply;
  }

 private:
  [[nodiscard]] std::string roofs_key() const {
    return cat(backend_->name(), " ", detail::host_threads(*backend_));
  }

  void open() {
    if (!isa_.empty()) {
      setenv("KBAY_CPU_ISA", isa_.c_str(), 1);
      if (isa_ == "baseline" || isa_ == "avx2")
        setenv("ONEDNN_MAX_CPU_ISA", isa_ == "avx2" ? "AVX2" : "SSE41", 1);
    }
    const Runtime runtime = quiet_runtime(options_);
    backend_ = arch_.empty() ? runtime.backend(name_) : detail::absent_backend(runtime, arch_);
    roofs_.emplace(*backend_, options_.plan, known_roofs_.value(roofs_key(), Json::object()));
    engine_report_ = std::make_shared<detail::EngineReport>(
        *backend_, Graph::parse(subject_.text, {}, {}, options_.sizes), options_.plan);
  }

  /// A model's own weights, because random ones may be bad indices.
  [[nodiscard]] std::vector<Tensor> inputs_for(const Plan& plan) const {
    if (!subject_.is_model) return random_inputs_for(*backend_, plan);
    const Part part = largest_part_of_model(options_.graph, options_);
    std::vector<Tensor> inputs;
    for (const Port& port : plan.inputs())
      inputs.push_back(backend_->upload(part.inputs.at(inputs.size()), port.spec));
    return inputs;
  }

  Json profile() {
    const Plan& plan = engine_report_->plan();
    const std::vector<Tensor> inputs = inputs_for(plan);
    // The browser may still be drawing the last report, so it gets a second to finish.
    bool is_busy = roofs_->is_busy();
    for (int wait = 0; options_.stream && is_busy && wait < 12; ++wait) is_busy = roofs_->is_busy();
    Json reply{{"busy", is_busy},
               {"median_us", 1e6 * plan.median_seconds(inputs, options_.seconds)}};
    roofs_->bytes_per_second(Roofs::kMemoryBytes);
    reply["steps"] = profile_steps(plan, inputs, options_.seconds, *roofs_);
    return reply;
  }

  Json measure(const std::vector<std::size_t>& engines) {
    Json reply{
        {"results", engine_report_->measure(engines, options_.seconds, disassemble_running)}};
    for (std::size_t i = 0; i < engines.size(); ++i) {
      const double seconds = reply["results"][i].value("median_us", 0.0) / 1e6;
      if (seconds > 0) roofs_->recheck(engine_report_->work(engines[i]), seconds);
    }
    return reply;
  }

  /// Compares all the `steps` and `engines` that have been timed with the same roofs.
  Json place(Json timed) {
    const double memory = roofs_->bytes_per_second(Roofs::kMemoryBytes);
    place_steps(timed["steps"], engine_report_->plan(), *roofs_);
    timed["limits"] = Json::object();
    for (Json& engine : timed["engines"]) {
      const detail::Work work = engine_report_->work(engine["index"]);
      engine["place"] = place_on(roofs_->over(work), engine["median_us"].get<double>() / 1e6);
      timed["limits"][to_string(work.dtype)] = {
          {"flops_per_second", roofs_->flops_per_second(work.dtype)}, {"bytes_per_second", memory}};
    }
    return timed;
  }

  const Subject& subject_;
  Options options_;
  std::string name_;
  std::string arch_;
  std::string isa_;
  const Json& known_roofs_;
  std::optional<Backend> backend_;
  std::optional<Roofs> roofs_;
  std::shared_ptr<detail::EngineReport> engine_report_;
};

std::string problem_in(const Json& reply) { return reply.value("died", reply.value("error", "")); }

/// One backend's part of the report.
class Pane {
 public:
  Pane(const Subject& subject, const Options& options, Json& pane, Json& roofs)
      : options_(options), explorer_(subject, options, pane, roofs), pane_(pane), roofs_(roofs) {}

  void outline() {
    pane_.update({{"runs", !pane_.contains("arch")},
                  {"median_us", nullptr},
                  {"busy", false},
                  {"limits", Json::object()},
                  {"engines", Json::array()}});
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

  void add_profile() {
    if (!can_run() ||
        std::ranges::any_of(pane_["contests"], std::bind_front(&Pane::is_too_large, this)))
      return;
    const Json reply = ask({{"profile", true}});
    if (!reply.contains("steps")) return void(pane_["unmeasured"] = problem_in(reply));
    pane_.update({{"median_us", reply["median_us"]}, {"busy", reply["busy"]}});
    for (std::size_t i = 0; i < reply["steps"].size(); ++i)
      pane_["steps"][i].update(reply["steps"][i]);
  }

  /// Times each contest's engines, starting with the contests that take most of the plan's time.
  void add_times(const std::function<void()>& grown) {
    if (!can_run()) return;
    std::vector<std::pair<double, std::size_t>> order;
    while (order.size() < pane_["contests"].size()) order.emplace_back(0, order.size());
    for (const Json& step : pane_["steps"]) {
      if (step["contest"] >= 0) order[step["contest"]].first -= step.value("median_us", 0.0);
    }
    std::ranges::sort(order);
    Clock::time_point shown = Clock::now();
    for (const auto& [time, contest] : order) {
      std::vector<std::size_t> rivals;
      for (std::size_t i = 0; i < pane_["engines"].size(); ++i) {
        if (pane_["engines"][i]["contest"] == contest && !pane_["engines"][i]["steps"].empty())
          rivals.push_back(i);
      }
      if (is_too_large(pane_["contests"][contest])) {
        for (const std::size_t i : rivals)
          pane_["engines"][i]["reason"] = "its tensors are past the limit, so it is not run";
      } else if (!rivals.empty()) {
        measure(rivals);
      }
      // A large report takes the browser a while to show.
      if (seconds_since(shown) < 1 + static_cast<double>(pane_["steps"].size()) / 100) continue;
      place();
      grown();
      shown = Clock::now();
    }
    place();
    child_.reset();
    grown();
  }

 private:
  [[nodiscard]] bool can_run() const { return pane_["runs"] && pane_.contains("contests"); }
  [[nodiscard]] bool is_too_large(const Json& contest) const {
    return contest["bytes"] > options_.most_bytes;
  }

  Json ask(const Json& request) {
    if (!child_) child_ = std::make_unique<Child>(explorer_);
    child_->ask(request, options_.timeout);
    Json reply = child_->reply();
    if (reply.contains("died")) child_.reset();
    if (reply.contains("roofs") && !reply.value("busy", pane_["busy"].get<bool>()))
      roofs_.update(reply["roofs"]);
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

  /// Covers the earlier times too, because any measurement may raise the roofs.
  void place() {
    Json timed{{"steps", Json::array()}, {"engines", Json::array()}};
    for (const Json& step : pane_["steps"]) {
      if (!pane_["median_us"].is_null())
        timed["steps"].push_back({{"median_us", step["median_us"]}});
    }
    for (std::size_t i = 0; i < pane_["engines"].size(); ++i) {
      if (const Json& time = pane_["engines"][i]["median_us"]; !time.is_null())
        timed["engines"].push_back({{"index", i}, {"median_us", time}});
    }
    if (timed["steps"].empty() && timed["engines"].empty()) return;
    const Json reply = ask({{"place", timed}});
    if (!reply.contains("limits")) return;
    pane_["limits"] = reply["limits"];
    for (std::size_t i = 0; i < reply["steps"].size(); ++i)
      pane_["steps"][i].update(reply["steps"][i]);
    for (const Json& engine : reply["engines"])
      pane_["engines"][engine["index"].get<std::size_t>()].update(engine["place"]);
  }

  const Options& options_;
  Explorer explorer_;
  Json& pane_;
  Json& roofs_;
  std::unique_ptr<Child> child_;
};

}  // namespace

Json explore_graph(const Subject& subject, const Options& options, Json& roofs,
                   const std::function<void(const Json&)>& show) {
  Json report{
      {"graph", subject.text}, {"done", false}, {"error", nullptr}, {"backends", Json::array()}};
  const auto grown = [&] { show(report); };
  {
    Child scout([&](const Json&) { return find_panes(subject, options); });
    scout.ask(nullptr, options.timeout);
    const Json found = scout.reply();
    if (found.contains("panes")) report["backends"] = found["panes"];
    if (!found.contains("panes"))
      report["error"] =
          found.value("fault", Json{{"message", problem_in(found)}, {"line", 0}, {"column", 0}});
  }
  std::vector<Pane> panes;
  for (Json& pane : report["backends"]) panes.emplace_back(subject, options, pane, roofs).outline();
  grown();
  for (Pane& pane : panes) pane.add_profile();
  grown();
  for (Pane& pane : panes) {
    pane.add_code();
    grown();
  }
  for (Pane& pane : panes) pane.add_times(grown);
  report["done"] = true;
  grown();
  return report;
}

}  // namespace kbay::cli

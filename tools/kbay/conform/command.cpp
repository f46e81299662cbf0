// kbay conform: which cases run, and what is reported of them.
#include <unistd.h>

#include <chrono>
#include <thread>

#include "base/file.hpp"
#include "conform/report.hpp"
#include "conform/shrink.hpp"
#include "conform/workers.hpp"
#include "workload.hpp"

namespace kbay::cli {
namespace {

using namespace conform;
using detail::cat;
using Status = Verdict::Status;

class Deadline {
 public:
  explicit Deadline(double seconds) : seconds_(seconds) {}
  [[nodiscard]] bool has_passed() const {
    return std::chrono::duration<double>(Clock::now() - start_).count() >= seconds_;
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
  double seconds_;
};

Request request_of(const Options& options) {
  std::vector<std::string> graphs;
  for (const std::string& argument : options.inputs)
    graphs.push_back(graph_text(argument, options));
  return {options.target,
          options.against,
          {.threads = options.threads, .errata_files = options.errata},
          graphs,
          options.seed};
}

unsigned job_count(const Options& options) {
  constexpr unsigned kMostJobs = 8;
  return options.jobs > 0 ? options.jobs
                          : std::clamp(std::thread::hardware_concurrency(), 1U, kMostJobs);
}

class ConformRun {
 public:
  explicit ConformRun(const Options& options)
      : options_(options),
        workers_(request_of(options), job_count(options), options.timeout),
        report_{options.target} {}

  Report run() {
    const Json survey = workers_.survey();
    if (!survey.contains("items")) {
      const std::string reason = Workers::verdict_in(survey).reason;
      for (int number = 0; const std::string& graph : options_.inputs) {
        const std::string name = cat("graph-", ++number);
        if (reason.starts_with(name + ":"))
          throw UsageError((graph.ends_with(".kb") ? graph : name) + reason.substr(name.size()));
      }
      add_failure("load", "loading it", reason);
      return report_;
    }
    report_.backend = survey["backend"];
    report_.is_device = survey["is_device"];
    report_.declined_types = survey["declined_types"];
    report_.missing_primitives = survey["missing"];
    run_items(survey["items"]);
    run_sweep(survey["items"]);
    shrink_failures();
    if (shows_progress_) std::fputs("\r\033[K", stderr);
    if (report_.results.empty()) throw UsageError("no case has that name or holds that text");
    if (refusal_ && !computes_)
      add_failure("coverage", "running something",
                  "it declines every case. For the first: " + *refusal_);
    if (const std::string problem = workers_.shut_down(); !problem.empty())
      add_failure("exit", "closing it, and leaving the process", problem);
    return report_;
  }

 private:
  /// A failing case that may be shrunk to a smaller one.
  struct Shrinkable {
    std::size_t result;
    Family family;
    DrawnCase drawn;
  };

  [[nodiscard]] bool matches(const std::string& id, const std::string& title) const {
    return (options_.only_case.empty() || id == options_.only_case) &&
           cat(id, " ", title).find(options_.only) != std::string::npos;
  }

  [[nodiscard]] bool has_given_up() const {
    constexpr int kMostFailures = 20;
    constexpr int kMostHangs = 2;
    return !options_.keep_going && (failures_ >= kMostFailures || hangs_ >= kMostHangs);
  }

  void tally(const Verdict& verdict, bool hung, bool computes) {
    failures_ += verdict.status == Status::failed ? 1 : 0;
    hangs_ += hung ? 1 : 0;
    computes_ = computes_ || (computes && verdict.status != Status::declined);
    if (computes && !refusal_) refusal_ = verdict.reason;
    if (shows_progress_) std::fprintf(stderr, "\r%zu cases, %d failed", ++done_, failures_);
  }

  void run_items(const Json& items) {
    std::vector<std::size_t> chosen;
    for (std::size_t i = 0, rows = 0; i < items.size(); ++i) {
      const std::string& id = items[i]["id"].get_ref<const std::string&>();
      // --every thins out only table rows. Device checks, custom op checks and the user's graphs
      // all run.
      const bool is_row = id.starts_with("table-") || id.starts_with("edge-");
      if (matches(id, items[i]["title"]) && (!is_row || rows++ % options_.every == 0))
        chosen.push_back(i);
    }
    std::map<std::size_t, std::pair<Verdict, bool>> verdicts;
    auto next = chosen.begin();
    workers_.run([&]() -> std::optional<Workers::Task> {
      if (next == chosen.end() || has_given_up()) return std::nullopt;
      const std::size_t place = *next++;
      return Workers::Task{place, [&, place](const Verdict& verdict, bool hung) {
                             verdicts[place] = {verdict, hung};
                             tally(verdict, hung, items[place]["computes"]);
                           }};
    });
    report_.not_run = chosen.end() - next;
    for (const auto& [place, outcome] : verdicts) {
      const auto& [verdict, hung] = outcome;
      const Json& item = items[place];
      if (verdict.status == Status::failed && !hung && !options_.inputs.empty() &&
          options_.only_case.empty()) {
        DrawnCase drawn = Workers::case_in(item["resizable"]);
        const Resizable graph(drawn.graph);
        drawn.choices = graph.own_choices();
        drawn.choices.insert(drawn.choices.begin(), choice_of(drawn.layout));
        shrinkable_.push_back({report_.results.size(), {"", graph}, drawn});
      }
      report_.results.push_back({item["id"], item["title"], verdict,
                                 command(own_graphs() + " --case " + shell_word(item["id"]))});
    }
  }

  [[nodiscard]] Sweep sweep_for(const Json& items) const {
    std::vector<Family> families;
    std::set<std::string> seen;
    for (const Json& item : items) {
      const std::string id = item["id"];
      if (item.contains("resizable") && seen.insert(item["title"]).second)
        families.push_back({id.substr(0, id.rfind('-')), Resizable(item["title"])});
    }
    if (options_.inputs.empty())
      std::ranges::move(builtin_families(), std::back_inserter(families));
    const std::int64_t rounds = options_.rounds.value_or(options_.sweep_seconds ? INT32_MAX : 1);
    Sweep sweep(std::move(families), {options_.seed, rounds, options_.every});
    if (!options_.only_case.empty()) sweep.restrict_to(options_.only_case);
    return sweep;
  }

  void run_sweep(const Json& items) {
    constexpr double kDefaultSeconds = 30;
    Sweep sweep = sweep_for(items);
    const Deadline deadline(
        options_.sweep_seconds.value_or(options_.rounds ? HUGE_VAL : kDefaultSeconds));
    workers_.run([&]() -> std::optional<Workers::Task> {
      while (!deadline.has_passed() && !has_given_up()) {
        const std::optional<Sweep::Ticket> ticket = sweep.next();
        if (!ticket) break;
        const DrawnCase drawn = sweep.draw(*ticket);
        if (matches(sweep.id(*ticket), drawn.graph))
          return Workers::Task{Workers::request_for(drawn, true),
                               [this, &sweep, ticket, drawn](const Verdict& verdict, bool hung) {
                                 conclude(sweep, *ticket, drawn, verdict, hung);
                               }};
        sweep.retry(*ticket);
      }
      return std::nullopt;
    });
    report_.not_swept = sweep.left();
  }

  void conclude(Sweep& sweep, const Sweep::Ticket& ticket, const DrawnCase& drawn,
                const Verdict& verdict, bool hung) {
    if (verdict.status == Status::declined && sweep.retry(ticket)) return;
    const bool failed = verdict.status == Status::failed;
    if (verdict.status != Status::declined) {
      ++report_.swept;
      sweep.follow_up(ticket, !failed || options_.keep_going);
    }
    if (failed && !hung)
      shrinkable_.push_back({report_.results.size(), sweep.family(ticket), drawn});
    report_.results.push_back(
        {sweep.id(ticket), drawn.graph, verdict, failed ? command(drawn) : ""});
    tally(verdict, hung, true);
  }

  void shrink_failures() {
    constexpr double kMostSeconds = 20;
    const Deadline deadline(kMostSeconds);
    for (const Shrinkable& failure : shrinkable_) {
      Result& result = report_.results[failure.result];
      std::set<std::string> tried{cat(variant_of(failure.drawn), failure.drawn.graph)};
      std::string smallest = *tried.begin();
      shrink(failure.drawn.choices, [&](const Choices& choices) {
        const DrawnCase drawn = failure.drawn.redrawn(failure.family, choices);
        const std::string key = cat(variant_of(drawn), drawn.graph);
        if (deadline.has_passed() || !tried.insert(key).second) return key == smallest;
        const Verdict verdict = workers_.run_one(Workers::request_for(drawn, false));
        if (verdict.status != Status::failed) return false;
        smallest = key;
        result = {result.id, drawn.graph, verdict, command(drawn)};
        return true;
      });
    }
  }

  /// Adds a failure that belongs to the whole run and not to one case.
  void add_failure(const std::string& id, const std::string& title, const std::string& reason) {
    const std::string filters =
        cat(own_graphs(), options_.only.empty() ? "" : " --only " + shell_word(options_.only),
            options_.only_case.empty() ? "" : " --case " + shell_word(options_.only_case),
            options_.every > 1 ? cat(" --every ", options_.every) : "");
    report_.results.push_back({id, title, {Status::failed, reason}, command(filters)});
  }

  [[nodiscard]] std::string own_graphs() const {
    std::string words;
    for (const std::string& graph : options_.inputs) words += " " + shell_word(graph);
    return options_.seed == 0 ? words : cat(words, " --seed ", options_.seed);
  }

  [[nodiscard]] std::string command(const DrawnCase& drawn) const {
    return command(cat(" ", shell_word(drawn.graph), " --case graph-1-", variant_of(drawn),
                       " --seed ", drawn.seed));
  }

  [[nodiscard]] std::string command(const std::string& filters) const {
    std::string text;
    for (const char* name : {"KBAY_PLUGIN_PATH", "KBAY_CPU_ISA", "ONEDNN_MAX_CPU_ISA"}) {
      if (const char* const value = std::getenv(name))
        text += cat(name, "=", shell_word(value), " ");
    }
    text += cat("kbay conform ", shell_word(options_.target), filters);
    if (!options_.against.empty()) text += " --against " + shell_word(options_.against);
    if (options_.threads > 0) text += cat(" --threads ", options_.threads);
    if (options_.timeout != Options().timeout) text += cat(" --timeout ", options_.timeout);
    for (const std::string& file : options_.errata) text += " --errata " + shell_word(file);
    return text;
  }

  const Options& options_;
  const bool shows_progress_ = isatty(STDERR_FILENO) != 0;
  Workers workers_;
  Report report_;
  std::vector<Shrinkable> shrinkable_;
  std::size_t done_ = 0;
  int failures_ = 0;
  int hangs_ = 0;
  bool computes_ = false;
  std::optional<std::string> refusal_;
};

}  // namespace

int run_conformance(const Options& options) {
  const Report report = ConformRun(options).run();
  options.json ? print_json(report.as_json()) : void(std::fputs(report.as_text().c_str(), stdout));
  if (!options.junit.empty()) detail::replace_file(options.junit, report.as_junit());
  if (!options.matrix.empty()) detail::replace_file(options.matrix, report.matrix_as_markdown());
  return report.count(Status::failed) == 0 ? 0 : 1;
}

}  // namespace kbay::cli

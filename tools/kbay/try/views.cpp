// The report of `kbay try`, as text and as a plot.
#include "explore/chart.hpp"
#include "explore/roofs.hpp"
#include "try/trial.hpp"

namespace kbay::cli {
namespace {

using detail::cat;

std::string dims_of(const Json& run) {
  std::vector<std::string> parts;
  const Json dims = run.value("dims", Json::object());
  for (const auto& [name, size] : dims.items())
    parts.push_back(cat(name, "=", size.get<std::int64_t>()));
  return detail::join(parts, " ");
}

std::string run_as_table(const Json& run, const std::string& own_name) {
  Rows rows{{"", "Time", "Spread", "GFLOP/s", "GB/s", "Of the roof", "Speed"}};
  std::multimap<double, std::pair<std::string, Json>> by_time{{run["median_us"], {own_name, run}}};
  std::string wrong;
  for (const Json& engine : run["engines"]) {
    const std::string name = engine["name"];
    if (engine["median_us"].is_null()) {
      wrong +=
          cat(name, " is wrong, and is not timed: ", engine["reason"].get<std::string>(), "\n");
    } else {
      by_time.insert({engine["median_us"], {name, engine}});
    }
  }
  for (const auto& [microseconds, entry] : by_time) {
    const auto& [name, result] = entry;
    rows.push_back({name, describe_time(microseconds),
                    formatted("+-%.1f%%", 100 * result["spread"].get<double>()),
                    formatted("%.1f", result["gflops"]), formatted("%.1f", result["gb_per_second"]),
                    describe_place(result),
                    run["best_us"].is_null()
                        ? "-"
                        : formatted("%.3gx", run["best_us"].get<double>() / microseconds)});
  }
  return cat("\n", dims_of(run), run.contains("dims") ? "\n" : "", as_table(rows), wrong);
}

/// What a sweep plots: GFLOP/s, or GB/s if memory limits every run.
struct Speeds {
  explicit Speeds(const Json& runs) {
    const bool computes =
        std::ranges::any_of(runs, [](const Json& run) { return run["bound"] == "arithmetic"; });
    unit = computes ? "GFLOP/s" : "GB/s";
    for (const Json& run : runs) {
      const double speed = std::max(run[computes ? "gflops" : "gb_per_second"].get<double>(), 1e-3);
      own.push_back(speed);
      best.push_back(run["best_us"].is_null()
                         ? speed
                         : speed * run["median_us"].get<double>() / run["best_us"].get<double>());
    }
  }

  std::string unit;
  std::vector<double> own;
  std::vector<double> best;
};

std::string sweep_as_bars(const Json& runs, const std::string& own_name) {
  constexpr double kWidth = 40;
  const Speeds speeds(runs);
  const double most = std::max(std::ranges::max(speeds.own), std::ranges::max(speeds.best));
  Rows rows;
  const auto add = [&](const std::string& dims, const std::string& name, double speed, char mark) {
    rows.push_back({dims, name, formatted("%.1f", speed),
                    std::string(std::max(std::lround(kWidth * speed / most), 1L), mark)});
  };
  for (std::size_t i = 0; i < runs.size(); ++i) {
    add(dims_of(runs[i]), own_name, speeds.own[i], '#');
    add("", "fastest engine", speeds.best[i], '-');
  }
  return cat("\nSpeed against size, in ", speeds.unit, "\n", as_table(rows));
}

std::string first_lines(const std::string& text) {
  constexpr std::size_t kMostLines = 20;
  const std::vector<std::string_view> lines = detail::split(text, '\n');
  std::string kept;
  for (std::size_t i = 0; i < std::min(lines.size(), kMostLines); ++i) kept += cat(lines[i], "\n");
  return lines.size() > kMostLines
             ? cat(kept, "... and ", lines.size() - kMostLines, " more lines\n")
             : kept;
}

}  // namespace

std::string trial_as_text(const Json& report, bool shows_code) {
  const std::string file = report.value("file", "the kernel");
  const std::string reason = report["reason"];
  const bool was_not_run = report["status"] == "not run";
  std::string text = first_lines(report["messages"]);
  if (shows_code || was_not_run) {
    for (const auto& [language, code] : report["code"].items())
      text += cat("---- ", language, "\n", code.get<std::string>(), "\n");
  }
  if (was_not_run) return cat(text, file, ": ", reason, "\n");
  if (!report["passed"]) {
    const bool has_run = report.contains("backend");
    return cat(
        text, "FAILED: ", filled(reason, {{"\n", "\n  "}}), "\n",
        has_run ? cat("  It is called as ", report["signature"].get<std::string>(), "\n") : "");
  }
  const int threads = report["threads"];
  text += cat("PASSED at ", report["checked_sizes"].get<int>(), " set(s) of sizes; relative error ",
              formatted("%.1e", report["error"]), "; on ", report["backend"].get<std::string>(),
              threads > 0 ? cat(", ", threads, " thread(s)") : "", "\n");
  if (report["keeps_nan"] == false)
    text += "warning: it is wrong on NaN, infinities or values near overflow\n";
  if (report["reentrant"] == false)
    text += "warning: it fails when two threads call it at once; does it have a static buffer?\n";
  if (report["busy"]) text += cat("warning: ", kBusyWarning, "\n");
  for (const Json& run : report["runs"]) text += run_as_table(run, file);
  return report["runs"].size() > 1 ? text + sweep_as_bars(report["runs"], file) : text;
}

std::string sweep_as_svg(const Json& report) {
  const Json& runs = report["runs"];
  const Speeds speeds(runs);
  // With several swept sizes, the horizontal axis is their product.
  std::vector<std::string> swept;
  for (const auto& entry : runs[0]["dims"].items()) {
    const auto differs = [&](const Json& run) { return run["dims"][entry.key()] != entry.value(); };
    if (std::ranges::any_of(runs, differs)) swept.push_back(entry.key());
  }
  std::vector<double> across(runs.size(), 1);
  std::multimap<double, std::size_t> order;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    for (const std::string& name : swept)
      across[i] *= std::max(runs[i]["dims"][name].get<double>(), 1.0);
    order.emplace(across[i], i);
  }
  std::vector<double> up = speeds.own;
  up.insert(up.end(), speeds.best.begin(), speeds.best.end());
  const Chart chart(across, up);
  std::string svg = chart.frame(report["description"], detail::join(swept, " x "), speeds.unit, 2);
  const auto add_series = [&](const std::vector<double>& values, const std::string& name,
                              const char* colour, int top) {
    std::string points;
    svg += cat("<g fill='", colour, "'>", svg_text("640", cat(top), "start", name));
    for (const auto& [size, i] : order) {
      points += cat(chart.x.at(size), ",", chart.y.at(values[i]), " ");
      svg += cat("<circle r='4' cx='", chart.x.at(size), "' cy='", chart.y.at(values[i]), "'/>");
    }
    svg += cat("<polyline points='", points, "' fill='none' stroke='", colour,
               "' stroke-width='2'/></g>\n");
  };
  add_series(speeds.own, report["file"], "#0b6bcb", 62);
  add_series(speeds.best, "fastest engine", "#777", 84);
  return svg + "</svg>\n";
}

}  // namespace kbay::cli

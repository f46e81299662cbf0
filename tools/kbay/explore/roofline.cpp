// kbay roofline: graphs against the device's measured limits.
#include <cmath>

#include "base/file.hpp"
#include "explore/chart.hpp"
#include "explore/roofs.hpp"
#include "print.hpp"
#include "workload.hpp"

namespace kbay::cli {
namespace {

using detail::cat;

struct TestTarget {
  std::string name;
  std::string text;
  bool fuse = true;
};

struct Timing {
  std::string name;
  std::vector<detail::Work> steps;
  double seconds;
};

std::vector<TestTarget> usual_subjects() {
  const std::string lists = "a: f32[16777216]; b: f32[16777216]; ";
  const std::string gelu =
      "a: f32[16777216]; 0.5 * a * (1 + tanh(0.7978845608 * (a + 0.044715 * a * a * a)))";
  std::vector<TestTarget> subjects{{"add", lists + "a + b"},
                                   {"multiply", lists + "a * b"},
                                   {"GELU, fused", gelu},
                                   {"GELU, unfused", gelu, false}};
  for (int side = 64; side <= 2048; side *= 2)
    subjects.push_back({cat("matmul ", side), cat("a: f32[", side, ",", side, "]; b: f32[", side,
                                                  ",", side, "]; a @ b")});
  return subjects;
}

std::string as_svg(const Json& report) {
  const double bandwidth = report["gb_per_second"];
  std::vector<Json> points;
  std::ranges::copy_if(report["ops"], std::back_inserter(points),
                       [](const Json& op) { return op["gflops"] > 0; });
  std::vector<double> across;
  std::vector<double> up;
  for (const Json& peak : report["peak_gflops"]) {
    across.push_back(peak.get<double>() / bandwidth);
    up.push_back(peak);
  }
  for (const Json& point : points) {
    across.push_back(point["intensity"]);
    up.push_back(point["gflops"]);
  }
  up.push_back(bandwidth * std::pow(10, std::floor(std::log10(std::ranges::min(across)))));
  const Chart chart(across, up);
  const auto& [x, y] = chart;
  std::string svg = chart.frame(
      cat(report["backend"].get<std::string>(), ": ", report["description"].get<std::string>()),
      "Arithmetic intensity, FLOP per byte", "GFLOP/s", points.size());
  const double least = std::pow(10, x.first);
  const double highest = std::ranges::max(report["peak_gflops"]);
  for (const auto& [level, rate] : report["cache_gb_per_second"].items()) {
    const double from = std::min(least, highest / rate.get<double>());
    svg += cat("<path d='M", x.at(from), " ", y.at(rate.get<double>() * from), "L",
               x.at(highest / rate.get<double>()), " ", y.at(highest),
               "H620' fill='none' stroke='#888' stroke-dasharray='5 4'/>",
               svg_text(x.at(from, 4), y.at(rate.get<double>() * from, 12), "start", level));
  }
  for (const auto& [dtype, peak] : report["peak_gflops"].items()) {
    svg += cat("<path d='M70 ", y.at(bandwidth * least), "L", x.at(peak.get<double>() / bandwidth),
               " ", y.at(peak), "H620' fill='none' stroke='#222' stroke-width='2'/>",
               svg_text("616", y.at(peak, -8), "end",
                        cat(dtype, ": ", formatted("%.0f GFLOP/s", peak), ", ",
                            formatted("%.1f GB/s", bandwidth))));
  }
  for (std::size_t i = 0; i < points.size(); ++i) {
    const auto dot = [i](const std::string& left, const std::string& top) {
      return cat("<g transform='translate(", left, " ", top,
                 ")'><circle r='8' fill='#0b6bcb' stroke='white'/><g fill='white' font-size='10'>",
                 svg_text("0", "3.5", "middle", cat(i + 1)), "</g></g>");
    };
    const std::size_t top = 58 + 22 * i;
    svg += cat(
        dot(x.at(points[i]["intensity"]), y.at(points[i]["gflops"])), dot("650", cat(top)),
        svg_text(
            "664", cat(top + 4), "start",
            cat(points[i]["name"].get<std::string>().substr(0, 22), ", ",
                points[i]["percent"].is_null() ? "-" : formatted("%.0f%%", points[i]["percent"]))));
  }
  return svg + "</svg>\n";
}

}  // namespace

int roofline(const Options& options) {
  std::vector<TestTarget> subjects =
      options.inputs.empty() ? usual_subjects() : std::vector<TestTarget>();
  for (const std::string& argument : options.inputs)
    subjects.push_back({argument, graph_text(argument, options)});
  const Runtime runtime = runtime_for(options);
  for (const TestTarget& subject : subjects)
    (void)Graph::parse(subject.text, {}, {}, options.sizes);
  const Backend backend = backend_for(runtime, options);

  Roofs roofs(backend, options.plan);
  Json report{{"backend", backend.name()},
              {"description", backend.description()},
              {"busy", roofs.is_busy()},
              {"gb_per_second", 0},
              {"cache_gb_per_second", Json::object()},
              {"peak_gflops", Json::object()},
              {"ops", Json::array()}};
  if (report["busy"]) std::fprintf(stderr, "kbay: warning: %s\n", kBusyWarning);
  roofs.bytes_per_second(Roofs::kMemoryBytes);
  std::vector<Timing> timings;
  for (const TestTarget& subject : subjects) {
    PlanOptions planning = options.plan;
    planning.fuse = planning.fuse && subject.fuse;
    const Plan plan = backend.plan(Graph::parse(subject.text, {}, {}, options.sizes), planning);
    const std::vector<detail::Work> steps = detail::work_by_step(plan);
    if (detail::total_of(steps).bytes == 0)
      throw Error(ErrorCode::invalid_argument,
                  cat(detail::quote(subject.name), " has no elements to work on"));
    const double seconds = plan.median_seconds(random_inputs_for(backend, plan), options.seconds);
    for (const detail::Work& step : steps) roofs.recheck(step, seconds);
    timings.push_back({subject.name, steps, seconds});
  }

  Rows rows{{"Graph", "FLOP/byte", "Time", "GFLOP/s", "GB/s", "Of the roof", "Bound by"}};
  std::map<std::string, DType> dtypes;
  for (const auto& [name, steps, seconds] : timings) {
    const auto [flops, bytes, dtype, depends_on_data] = detail::total_of(steps);
    dtypes[to_string(dtype)] = dtype;
    double least = 0;
    Roof longest;
    for (const detail::Work& step : steps) {
      const Roof roof = roofs.over(step);
      least += roof.seconds;
      if (roof.seconds >= longest.seconds) longest = roof;
    }
    const Json& op = report["ops"].emplace_back(
        Json{{"name", name},
             {"dtype", to_string(dtype)},
             {"intensity", flops / bytes},
             {"median_us", seconds * 1e6},
             {"gflops", flops / seconds / 1e9},
             {"gb_per_second", bytes / seconds / 1e9},
             {"percent", depends_on_data ? Json() : Json(100 * least / seconds)},
             {"bound", longest.bound == "arithmetic" ? "arithmetic" : "memory"},
             {"roof", longest.bound}});
    rows.push_back({name, formatted("%.3g", op["intensity"]), describe_time(op["median_us"]),
                    formatted("%.1f", op["gflops"]), formatted("%.1f", op["gb_per_second"]),
                    depends_on_data ? "-" : formatted("%.0f%%", op["percent"]), longest.bound});
  }
  for (const auto& [name, dtype] : dtypes)
    report["peak_gflops"][name] = roofs.flops_per_second(dtype) / 1e9;
  report["gb_per_second"] = roofs.bytes_per_second(Roofs::kMemoryBytes) / 1e9;
  for (std::int64_t bytes = 16 << 10; bytes < Roofs::kMemoryBytes; bytes *= 4) {
    const double rate = roofs.bytes_per_second(static_cast<double>(bytes)) / 1e9;
    const std::string level = roofs.level_of(static_cast<double>(bytes));
    Json& caches = report["cache_gb_per_second"];
    if (level != "memory") caches[level] = std::max(rate, caches.value(level, 0.0));
  }

  std::string heading = cat(backend.name(), ": ", backend.description(), "\nMeasured limits: ");
  for (const auto& [level, rate] : report["cache_gb_per_second"].items())
    heading += cat(level, formatted(" %.0f GB/s, ", rate));
  heading += formatted("memory %.1f GB/s", report["gb_per_second"]);
  for (const auto& [dtype, peak] : report["peak_gflops"].items())
    heading += cat(", ", formatted("%.0f GFLOP/s", peak), " in ", dtype);
  options.json ? print_json(report)
               : void(std::fputs(cat(heading, "\n\n", as_table(rows)).c_str(), stdout));
  const std::string path = options.output.empty() ? "kbay-roofline.svg" : options.output;
  detail::replace_file(path, as_svg(report));
  std::fprintf(stderr, "kbay: wrote %s\n", path.c_str());
  return 0;
}

}  // namespace kbay::cli

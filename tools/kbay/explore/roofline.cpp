// kbay roofline: graphs against the device's measured limits.
#include <cmath>

#include "base/file.hpp"
#include "explore/limits.hpp"
#include "explore/variants.hpp"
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

/// A logarithmic plot axis that spans whole powers of ten.
struct Axis {
  int first;
  int last;
  double start;  ///< pixels
  double end;

  Axis(const std::vector<double>& values, double from, double to)
      : first(static_cast<int>(std::floor(std::log10(std::ranges::min(values))))),
        last(static_cast<int>(std::floor(std::log10(std::ranges::max(values)))) + 1),
        start(from),
        end(to) {}
  [[nodiscard]] std::string at(double value, double shift = 0) const {
    return formatted("%.1f",
                     start + (end - start) * (std::log10(value) - first) / (last - first) + shift);
  }
};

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
  const Axis x(across, 70, 620);
  const Axis y(up, 410, 50);
  const auto text = [](const std::string& left, const std::string& top, const char* anchor,
                       const std::string& words) {
    return cat("<text x='", left, "' y='", top, "' text-anchor='", anchor, "'>", as_markup(words),
               "</text>\n");
  };
  std::string svg =
      cat("<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 860 ",
          std::max<std::size_t>(470, 80 + 22 * points.size()),
          "' font-family='sans-serif' font-size='13'>\n",
          "<rect width='100%' height='100%' fill='white'/>\n",
          text("70", "28", "start",
               cat(report["backend"].get<std::string>(), ": ",
                   report["description"].get<std::string>())),
          text("345", "455", "middle", "Arithmetic intensity, FLOP per byte"),
          "<g transform='rotate(-90)'>", text("-230", "20", "middle", "GFLOP/s"), "</g>\n");
  for (int power = x.first; power <= x.last; ++power) {
    const double value = std::pow(10, power);
    svg += cat("<path d='M", x.at(value), " 50V410' stroke='#ddd'/>",
               text(x.at(value), "430", "middle", formatted("%g", value)));
  }
  for (int power = y.first; power <= y.last; ++power) {
    const double value = std::pow(10, power);
    svg += cat("<path d='M70 ", y.at(value), "H620' stroke='#ddd'/>",
               text("62", y.at(value, 4), "end", formatted("%g", value)));
  }
  const double least = std::pow(10, x.first);
  for (const auto& [dtype, peak] : report["peak_gflops"].items()) {
    svg += cat("<path d='M70 ", y.at(bandwidth * least), "L", x.at(peak.get<double>() / bandwidth),
               " ", y.at(peak), "H620' fill='none' stroke='#222' stroke-width='2'/>",
               text("616", y.at(peak, -8), "end",
                    cat(dtype, ": ", formatted("%.0f GFLOP/s", peak), ", ",
                        formatted("%.1f GB/s", bandwidth))));
  }
  for (std::size_t i = 0; i < points.size(); ++i) {
    const auto dot = [&](const std::string& left, const std::string& top) {
      return cat("<g transform='translate(", left, " ", top,
                 ")'><circle r='8' fill='#0b6bcb' stroke='white'/><g fill='white' font-size='10'>",
                 text("0", "3.5", "middle", cat(i + 1)), "</g></g>");
    };
    const std::size_t top = 58 + 22 * i;
    svg += cat(dot(x.at(points[i]["intensity"]), y.at(points[i]["gflops"])), dot("650", cat(top)),
               text("664", cat(top + 4), "start",
                    cat(points[i]["name"].get<std::string>().substr(0, 22), ", ",
                        formatted("%.0f%%", points[i]["percent"]))));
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

  Json report{{"backend", backend.name()},
              {"description", backend.description()},
              {"gb_per_second", 0},
              {"peak_gflops", Json::object()},
              {"ops", Json::array()}};
  std::map<std::string, Limits> limits;
  Rows rows{{"Graph", "FLOP/byte", "Time", "GFLOP/s", "GB/s", "Of the limit", "Bound by"}};
  for (const TestTarget& subject : subjects) {
    PlanOptions planning = options.plan;
    planning.fuse = planning.fuse && subject.fuse;
    const Plan plan = backend.plan(Graph::parse(subject.text, {}, {}, options.sizes), planning);
    const auto [flops, bytes, type] = detail::work_of(plan);
    if (bytes == 0)
      throw Error(ErrorCode::invalid_argument,
                  cat(detail::quote(subject.name), " has no elements to work on"));
    const std::string dtype = to_string(type);
    if (!limits.contains(dtype)) {
      limits[dtype] = measure_limits(backend, dtype, options.plan);
      if (limits.size() == 1) report["gb_per_second"] = limits[dtype].bytes_per_second / 1e9;
      limits[dtype].bytes_per_second = report["gb_per_second"].get<double>() * 1e9;
      report["peak_gflops"][dtype] = limits[dtype].flops_per_second / 1e9;
    }
    const Limits& limit = limits[dtype];
    const double seconds = plan.median_seconds(random_inputs_for(backend, plan), options.seconds);
    const char* const bound =
        limit.seconds(flops, 0) > limit.seconds(0, bytes) ? "arithmetic" : "memory";
    const Json& op =
        report["ops"].emplace_back(Json{{"name", subject.name},
                                        {"dtype", dtype},
                                        {"intensity", flops / bytes},
                                        {"median_us", seconds * 1e6},
                                        {"gflops", flops / seconds / 1e9},
                                        {"gb_per_second", bytes / seconds / 1e9},
                                        {"percent", 100 * limit.seconds(flops, bytes) / seconds},
                                        {"bound", bound}});
    rows.push_back({subject.name, formatted("%.3g", op["intensity"]),
                    formatted("%.1f us", op["median_us"]), formatted("%.1f", op["gflops"]),
                    formatted("%.1f", op["gb_per_second"]), formatted("%.0f%%", op["percent"]),
                    bound});
  }

  std::string heading = cat(backend.name(), ": ", backend.description(),
                            "\nMeasured limits: ", formatted("%.1f GB/s", report["gb_per_second"]));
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

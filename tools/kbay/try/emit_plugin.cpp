#include "try/emit_plugin.hpp"

#include "base/file.hpp"
#include "child.hpp"
#include "explore/step_pattern.hpp"
#include "texts.hpp"
#include "workload.hpp"

namespace kbay::cli {
namespace {

using detail::cat;
using detail::join;

constexpr std::int64_t kPrimes[] = {13,  17,  19,  23,  29,  31,  37,  41,  43,  47,  53,
                                    59,  61,  67,  71,  73,  79,  83,  89,  97,  101, 103,
                                    107, 109, 113, 127, 131, 137, 139, 149, 151, 157};

/// The graph's step at two sets of prime sizes. What differs between the two depends on the sizes.
struct Probes {
  explicit Probes(const KernelGraph& graph) : count(graph.size_names().size()) {
    for (std::size_t i = 0; i < count; ++i) {
      sizes[0][graph.size_names()[i]] = prime(0, i);
      sizes[1][graph.size_names()[i]] = prime(1, i);
    }
    // In a child, because this process must not open a device before it forks again.
    Child planner([&](const Json&) {
      const Backend cpu = Runtime({.log_level = LogLevel::off}).backend("cpu");
      Json found{{"steps",
                  {detail::step_pattern(cpu, graph.at(sizes[0])),
                   detail::step_pattern(cpu, graph.at(sizes[1]))}}};
      for (const std::string& name : graph.size_names()) {
        Sizes changed = sizes[0];
        changed[name] = sizes[1].at(name);
        if (outline(detail::step_pattern(cpu, graph.at(changed))) != outline(found["steps"][0]))
          detail::refuse("a number in it depends on ", name,
                         ", as the default scale of attention does; write a number in place of ",
                         name);
      }
      return found;
    });
    planner.ask(nullptr, 60);
    const Json reply = planner.reply();
    if (!reply.contains("steps")) refuse(reply.value("died", reply.value("error", "")));
    steps = reply["steps"];
  }

  /// What has to be the same at all sizes.
  static Json outline(Json step) {
    for (Json& tensor : step["tensors"])
      tensor.update({{"shape", tensor["shape"].size()}, {"strides", 0}});
    for (Json& node : step["nodes"]) {
      if (node["op"] == "broadcast") node["attributes"] = 0;
    }
    return step;
  }

  [[noreturn]] static void refuse(const std::string& reason) {
    detail::fail(
        ErrorCode::unsupported,
        "--emit-plugin: an engine runs one step of a plan, and this graph cannot be one: ", reason);
  }

  static std::int64_t prime(std::size_t probe, std::size_t size) {
    return kPrimes[size + probe * 8];
  }

  /// A C++ expression in the sizes `s` for a number that is `first` and `second` in the two probes.
  [[nodiscard]] std::string expression(std::int64_t first, std::int64_t second) const {
    std::vector<std::string> factors;
    for (std::size_t i = 0; i < count; ++i) {
      for (; first != second && first % prime(0, i) == 0 && second % prime(1, i) == 0;
           first /= prime(0, i), second /= prime(1, i))
        factors.push_back(cat("s[", i, "]"));
    }
    if (first != second) refuse("a size or a stride in it is not a product of named sizes");
    if (first != 1 || factors.empty()) factors.push_back(cat(first));
    return join(factors, " * ");
  }

  [[nodiscard]] std::vector<std::string> expressions(std::size_t tensor, const char* key) const {
    std::vector<std::string> all;
    for (const Json& first : steps[0]["tensors"][tensor][key])
      all.push_back(expression(first, steps[1]["tensors"][tensor][key][all.size()]));
    return all;
  }

  std::size_t count;
  Sizes sizes[2];
  Json steps;
};

/// A string literal that is safe for any bytes.
std::string as_literal(const std::string& text) {
  std::string literal = "\"";
  for (const unsigned char c : text) {
    char escaped[8];
    std::snprintf(escaped, sizeof escaped, "\\%03o", c);
    const bool is_plain =
        c >= ' ' && c < 127 &&
        std::string_view("\"\\?@").find(static_cast<char>(c)) == std::string_view::npos;
    literal += is_plain ? std::string(1, static_cast<char>(c)) : (c == '\n' ? "\\n" : escaped);
  }
  return literal + '"';
}

std::string braced(const Json& numbers) {
  return filled(numbers.dump(), {{"[", "{"}, {"]", "}"}, {",", ", "}});
}

std::string node_rows(const Json& nodes) {
  std::string rows;
  for (const Json& node : nodes) {
    std::vector<std::string> attributes;
    for (const auto& [name, values] : node["attributes"].items()) {
      if (values.dump().find("null") != std::string::npos)
        Probes::refuse("an attribute in it is not finite");
      attributes.push_back(cat("{", as_literal(name), ", ", braced(values), "}"));
    }
    rows += cat("\n        {", as_literal(node["op"]), ", ", braced(node["inputs"]), ", ",
                braced(node["outputs"]), ", {", join(attributes, ", "), "}},");
  }
  return rows;
}

}  // namespace

KernelPlugin::KernelPlugin(const std::string& folder, KernelSource source, const KernelGraph& graph)
    : project_(folder, source.is_cuda() ? "cuda" : "cpu"), source_(std::move(source)) {
  const Probes probes(graph);
  std::string tensor_rows;
  std::vector<std::string> size_places(probes.count);
  std::size_t tensor_arguments = 0;
  for (std::size_t id = 0; id < probes.steps[0]["tensors"].size(); ++id) {
    const Json& tensor = probes.steps[0]["tensors"][id];
    const std::vector<std::string> shape = probes.expressions(id, "shape");
    for (std::size_t size = 0; size < probes.count; ++size) {
      const auto axis = std::ranges::find(shape, cat("s[", size, "]"));
      if (axis != shape.end() && size_places[size].empty())
        size_places[size] = cat("{", id, ", ", axis - shape.begin(), "}");
    }
    std::string dtype = tensor["dtype"];
    for (char& letter : dtype) letter = static_cast<char>(std::toupper(letter));
    tensor_arguments += tensor.count("argument");
    tensor_rows += cat(
        "\n        {KBAY_", dtype, ", {", join(shape, ", "), "}, {",
        tensor.contains("argument") ? join(probes.expressions(id, "strides"), ", ") : "", "}, ",
        tensor.value("argument", -1),
        tensor.contains("literal") ? cat(", ", tensor["literal"].get<std::uint64_t>(), "U") : "",
        "},");
  }
  if (std::ranges::count(size_places, "") > 0)
    Probes::refuse("a named size is not the length of any axis in it");

  std::vector<std::string> parameters(tensor_arguments, "void*");
  std::vector<std::string> arguments;
  for (std::size_t i = 0; i < tensor_arguments; ++i) arguments.push_back(cat("tensors[", i, "]"));
  for (std::size_t i = 0; i < probes.count; ++i) {
    parameters.emplace_back("std::int64_t");
    arguments.push_back(cat("s[", i, "]"));
  }
  if (source_.is_cuda()) {
    parameters.emplace_back("void*");
    arguments.emplace_back("stream");
  }
  words_ = {{"/*NODES*/", node_rows(probes.steps[0]["nodes"]) + "\n    "},
            {"/*TENSORS*/", tensor_rows + "\n      "},
            {"/*SIZES*/", join(size_places, ", ")},
            {"/*PARAMETERS*/", join(parameters, ", ")},
            {"/*ARGUMENTS*/", join(arguments, ", ")},
            {"\"@GRAPH@\"", as_literal(graph.at(probes.sizes[0]).to_text())}};
}

std::string KernelPlugin::write(const Json& report) const {
  constexpr std::int64_t kMostBytes = 16 << 20;
  const std::string name = source_.is_cuda()
                               ? "kernel.cu"
                               : (has_ending(source_.path, ".c") ? "kernel.c" : "kernel.cpp");
  const std::string plugin =
      filled(project_.from_template(texts::wrapper),
             {{"kernel_function", report["function"]},
              {"/*NOTES*/ 0", report["keeps_nan"] == false ? "KBAY_NOTE_INEXACT_SPECIALS" : "0"},
              {"/*REENTRANT*/ false", report["reentrant"] == true ? "true" : "false"}});

  const std::string flags = source_.is_cuda() ? "" : " -march=native";
  std::string link_flags = report["openmp"] ? " -fopenmp" : "";
  for (const std::string_view flag : detail::split(source_.flags, ' ')) {
    link_flags += " \"";
    for (const char c : flag)
      link_flags +=
          cat(std::string_view("\\\"$;").find(c) == std::string_view::npos ? "" : "\\", c);
    link_flags += '"';
  }
  const std::string project =
      filled(project_.from_template(texts::wrapper_project),
             {{"@LANGUAGE@", source_.is_cuda() ? " CUDA" : (name == "kernel.c" ? " C" : "")},
              {"@KERNEL@", name},
              {"@FLAGS@", flags + link_flags},
              {"@LINK_FLAGS@", link_flags}});
  return project_.write({{"CMakeLists.txt", project},
                         {"plugin.cpp", filled(plugin, words_)},
                         {"match.hpp", texts::match},
                         {name, detail::read_whole_file(source_.path, kMostBytes)}});
}

}  // namespace kbay::cli

#include "workload.hpp"

#include <chrono>
#include <cstring>
#include <filesystem>

#include "base/access.hpp"
#include "graph/graph_data.hpp"
#include "graph/parse.hpp"
#include "io/tensor_file.hpp"
#include "loader/absent.hpp"
#include "print.hpp"

namespace kbay::cli {
namespace {

constexpr std::int64_t kUsualAlignment = 64;  // what a plan for the host assumes

struct Given {
  detail::ReadTensor read;
  std::string path;
  bool alone = false;        ///< the file was given for this input only
  std::string other_path{};  ///< another file that has a tensor of the same name
  Tensor tensor{};           ///< loaded once the graph turns out to use it

  const Tensor& load(std::optional<DType> declared) {
    if (!tensor) tensor = read({.dtype = declared, .maps = true});
    return tensor;
  }
};

std::string read_graph_file(const std::string& path) {
  constexpr std::size_t kJustPastTheLimit = (std::size_t{64} << 20) + 1;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"),
                                                             std::fclose);
  std::string text;
  for (char block[1 << 16]; file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0 &&
                            text.size() < kJustPastTheLimit;) {
    text.append(block, std::fread(block, 1, sizeof block, file.get()));
  }
  if (!file || std::ferror(file.get()) != 0)
    throw Error(ErrorCode::file, "cannot read '" + path + "': " + std::strerror(errno));
  return text;
}

std::map<std::string, Given> read_inputs(const std::vector<std::string>& arguments) {
  std::map<std::string, Given> given;
  const auto add = [&](const std::string& name, const Given& input) {
    const auto [entry, added] = given.emplace(name, input);
    if (!added) entry->second.other_path = input.path;
  };
  for (const std::string& argument : arguments) {
    const std::size_t equals = argument.find('=');
    std::error_code ignored;
    if (equals == std::string::npos || std::filesystem::exists(argument, ignored)) {
      const detail::TensorFile tensors = detail::open_tensors(argument);
      for (const auto& [name, read] : tensors) add(name, {read, argument, tensors.size() == 1});
    } else if (equals == 0 || equals + 1 == argument.size()) {
      throw UsageError("'" + argument + "' is not NAME=FILE");
    } else {
      const std::string path = argument.substr(equals + 1);
      std::string name = argument.substr(0, equals);
      if (name.size() > 2 && name.front() == '`' && name.back() == '`')
        name = name.substr(1, name.size() - 2);
      add(name, {detail::open_tensor(path), path, true});
    }
  }
  return given;
}

Graph read_graph(const Options& options, std::map<std::string, Given>& given) {
  const auto find = [&](const std::string& name,
                        std::optional<DType> declared) -> std::optional<TensorSpec> {
    const auto found = given.find(name);
    if (found == given.end()) return std::nullopt;
    const Tensor& tensor = found->second.load(declared);
    return TensorSpec{tensor.dtype(), tensor.shape()};
  };
  const std::string source = has_ending(options.graph, ".kb") ? options.graph : "";
  return detail::parse_text(graph_text(options.graph),
                            {.find = find, .sizes = options.sizes, .source = source});
}

/// A random input, with the strides that the graph declares.
Tensor random_inputs_for(const Backend& backend, const Port& port, std::uint64_t seed) {
  const TensorSpec& spec = port.spec;
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
  for (std::size_t axis = 0; axis < spec.shape.size(); ++axis) {
    (spec.strides[axis] < 0 ? lowest : highest) +=
        std::max<std::int64_t>(spec.shape[axis] - 1, 0) * spec.strides[axis];
  }
  const std::int64_t lead = (255 - lowest) / 256 * 256;  // keeps the first element aligned
  const bool empty = std::find(spec.shape.begin(), spec.shape.end(), 0) != spec.shape.end();
  return backend
      .upload(Tensor::random(spec.dtype, {empty ? 0 : lead + highest + 1}, seed, port.index_limit))
      .view(spec.shape, spec.strides, lead);
}

void check_inputs(const std::vector<Port>& ports, std::map<std::string, Given>& given,
                  Inputs wanted) {
  for (const Port& port : ports) {
    const auto found = given.find(port.name);
    const auto refuse = [&](const std::string& problem) {
      throw Error(ErrorCode::invalid_argument, "input '" + port.name + "' " + problem);
    };
    if (found == given.end() && wanted == Inputs::from_files)
      refuse("has no file: give " + port.name + "=FILE.npy, or --random");
    if (found == given.end()) continue;
    const std::string& path = found->second.path;
    if (!found->second.other_path.empty())
      refuse("is given twice: in '" + path + "' and in '" + found->second.other_path + "'");
    const Tensor& tensor = found->second.load(port.spec.dtype);
    if (tensor.dtype() != port.spec.dtype || tensor.shape() != port.spec.shape)
      refuse("is " + to_string(port.spec) + " in the plan, and " + to_string(tensor.spec()) +
             " in '" + path + "'");
  }
}

/// Lowers the alignment that the graph assumes for memory-mapped weights, which are only as aligned
/// as their file offsets.
void use_weights_in_place(const Graph& graph, const std::map<std::string, Given>& given) {
  for (auto& [port, value] : detail::Access::data(graph)->inputs) {
    const auto file = given.find(port.name);
    if (port.spec.constant && port.spec.alignment == 0 && file != given.end() &&
        file->second.tensor.spec().alignment < kUsualAlignment)
      port.spec.alignment = size_of(port.spec.dtype);
  }
}

/// `tensor` on the backend, with the strides, alignment and constness that the port requires.
Tensor placed(const Backend& backend, const Port& port, Tensor tensor) {
  // A mapped tensor is constant, and so could not be overwritten.
  if (tensor.spec().constant && !port.spec.constant) tensor = tensor.to_host();
  if (tensor.strides() == port.spec.strides) tensor = backend.upload(tensor);
  if (tensor.strides() != port.spec.strides || tensor.spec().alignment < port.spec.alignment)
    tensor = backend.upload(tensor, port.spec);
  return port.spec.constant ? tensor.as_constant() : tensor;
}

void show_race(const Race& race) {
  std::string text;
  for (const RaceEntrant& entrant : race.entrants) {
    char time[32] = "no rival";
    if (entrant.seconds > 0) std::snprintf(time, sizeof time, "%.3f us", entrant.seconds * 1e6);
    text += std::string(entrant.rejection.empty() ? time : "rejected").insert(0, "  ");
    for (const StepInfo& step : entrant.steps)
      text += (&step == entrant.steps.data() ? "  " : "; ") + describe(step);
    text += '\n';
  }
  std::fprintf(stderr, "kbay: tuning, %.0f%%: %s\n%s", race.progress * 100, race.op.c_str(),
               text.c_str());
}

}  // namespace

std::string graph_text(const std::string& argument) {
  return has_ending(argument, ".kb") ? read_graph_file(argument) : argument;
}

bool has_ending(std::string_view path, std::string_view ending) {
  return path.size() >= ending.size() &&
         strncasecmp(&path[path.size() - ending.size()], &ending.front(), ending.size()) == 0;
}

Workload load_workload(const Runtime& runtime, const Options& options, Inputs wanted) {
  using Clock = std::chrono::steady_clock;
  std::map<std::string, Given> given = read_inputs(options.inputs);
  std::optional<Graph> graph;
  if (!has_ending(options.graph, ".json")) {
    graph = read_graph(options, given);
    check_inputs(graph->inputs(), given, wanted);  // before the planning, which may be long
  }

  const Backend backend = options.arch.empty() ? runtime.backend(options.backend)
                                               : detail::absent_backend(runtime, options.arch);
  if (options.backend == "auto" && options.arch.empty())
    std::fprintf(stderr, "kbay: using %s (%s)\n", backend.name().c_str(),
                 backend.description().c_str());
  if (graph && backend.empty(DType::u8, {0}).on_host()) use_weights_in_place(*graph, given);
  PlanOptions planning = options.plan;
  planning.on_race = show_race;
  const Clock::time_point start = Clock::now();
  Workload workload{
      backend, graph ? backend.plan(*graph, planning) : backend.load_plan(options.graph, planning)};
  workload.planning_seconds = std::chrono::duration<double>(Clock::now() - start).count();
  check_inputs(workload.plan.inputs(), given, wanted);

  for (const Port& port : workload.plan.inputs()) {
    const auto file = given.extract(port.name);
    if (wanted == Inputs::none) continue;
    const std::uint64_t seed = options.seed * 1'000'003 + workload.inputs.size();
    const Tensor tensor = file ? file.mapped().tensor : random_inputs_for(backend, port, seed);
    workload.inputs.push_back(placed(backend, port, tensor));
  }
  for (const auto& [name, input] : given) {
    if (input.alone)
      std::fprintf(stderr, "kbay: warning: the graph has no input '%s', so '%s' is not used\n",
                   name.c_str(), input.path.c_str());
  }
  return workload;
}

}  // namespace kbay::cli

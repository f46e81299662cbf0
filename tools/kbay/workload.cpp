#include "workload.hpp"

#include <cstring>

#include "base/access.hpp"
#include "base/message.hpp"
#include "explore/inspection.hpp"
#include "graph/graph_data.hpp"
#include "graph/parse.hpp"
#include "input_files.hpp"
#include "loader/absent.hpp"
#include "model.hpp"
#include "print.hpp"
#include "tensor/random.hpp"

namespace kbay::cli {
namespace {

constexpr std::int64_t kUsualAlignment = 64;  // what a plan for the host assumes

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

Graph read_graph(const Options& options, InputFiles& given) {
  const auto find = [&](const std::string& name,
                        std::optional<DType> declared) -> std::optional<TensorSpec> {
    const auto found = given.find(name);
    if (found == given.end()) return std::nullopt;
    const Tensor& tensor = found->second.load(declared);
    const BlockFormat format = tensor.spec().format;
    return TensorSpec{.dtype = tensor.dtype(),
                      .shape = tensor.shape(),
                      .constant = format != BlockFormat::none,
                      .format = format};
  };
  const std::string source = has_ending(options.graph, ".kb") ? options.graph : "";
  return detail::parse_text(graph_text(options.graph, options),
                            {.find = find, .sizes = options.sizes, .source = source});
}

/// A random input, with the strides that the graph declares.
Tensor random_inputs_for(const Backend& backend, const Port& port, std::uint64_t seed) {
  if (port.format != BlockFormat::none) return detail::random_for(port, seed);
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

void check_inputs(const std::vector<Port>& ports, InputFiles& given, Inputs wanted) {
  for (const Port& port : ports) {
    InputFile* const file = file_for(given, port.name, wanted == Inputs::from_files);
    if (file == nullptr) continue;
    const Tensor& tensor = file->load(port.spec.dtype);
    if (tensor.dtype() != port.spec.dtype || tensor.shape() != port.spec.shape)
      throw Error(ErrorCode::invalid_argument,
                  "input '" + port.name + "' is " + to_string(port.spec) + " in the plan, and " +
                      to_string(tensor.spec()) + " in '" + file->path + "'");
  }
}

/// Lowers the alignment that the graph assumes for memory-mapped weights, which are only as aligned
/// as their file offsets.
void use_weights_in_place(const Graph& graph, const InputFiles& given) {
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

/// A faster candidate loses if the timings leave its lead in doubt.
std::string reason_for_winner(const Race& race) {
  const double winner = race.entrants[0].seconds;
  double fastest = winner;
  for (const RaceEntrant& entrant : race.entrants) {
    if (entrant.seconds > 0) fastest = std::min(fastest, entrant.seconds);
  }
  if (fastest == winner) return "";
  return detail::cat("  the winner is kept although another was ",
                     formatted("%.1f%%", 100 * (1 - fastest / winner)),
                     " faster: to replace it takes a lead of 3% beyond the noise\n");
}

void show_race(const Race& race) {
  std::string text;
  for (const RaceEntrant& entrant : race.entrants) {
    char time[32] = "no rival";
    if (entrant.seconds > 0) std::snprintf(time, sizeof time, "%.3f us", entrant.seconds * 1e6);
    text += std::string(entrant.rejection.empty() ? time : "rejected").insert(0, "  ");
    for (const StepInfo& step : entrant.steps)
      text += (&step == entrant.steps.data() ? "  " : "; ") + describe(step);
    text += &entrant == race.entrants.data() && entrant.rejection.empty() ? "  <- winner\n" : "\n";
  }
  text += reason_for_winner(race);
  std::fprintf(stderr, "kbay: tuning, %.0f%%: %s\n%s", race.progress * 100, race.op.c_str(),
               text.c_str());
}

/// Lifts the lower alignment that a model's mapped weights have on the host.
Graph with_usual_alignment(const Plan& plan) {
  const Graph graph = plan.graph();
  for (auto& [port, value] : detail::Access::data(graph)->inputs) port.spec.alignment = 0;
  return graph;
}

Workload graph_workload(const std::function<Backend()>& open_backend, const Options& options,
                        Inputs wanted, InputFiles& given) {
  if (options.precision)
    throw UsageError("--precision is for ONNX models; in graph text, write autocast(y, dtype=" +
                     to_string(*options.precision) + ")");
  std::optional<Graph> graph;
  if (!has_ending(options.graph, ".json")) {
    graph = read_graph(options, given);
    check_inputs(graph->inputs(), given, wanted);  // before the planning, which may be long
  }
  const Backend backend = open_backend();
  if (graph && backend.empty(DType::u8, {0}).on_host()) use_weights_in_place(*graph, given);
  const Clock::time_point start = Clock::now();
  Part part{graph ? backend.plan(*graph, options.plan)
                  : backend.load_plan(options.graph, options.plan)};
  const double planning_seconds = seconds_since(start);
  check_inputs(part.plan.inputs(), given, wanted);

  for (const Port& port : part.plan.inputs()) {
    const auto file = given.extract(port.name);
    if (wanted == Inputs::none) continue;
    const std::uint64_t seed = options.seed * 1'000'003 + part.inputs.size();
    const Tensor tensor = file ? file.mapped().tensor : random_inputs_for(backend, port, seed);
    part.inputs.push_back(placed(backend, port, tensor));
  }
  return {backend, {std::move(part)}, planning_seconds};
}

}  // namespace

const Part& Workload::main_part() const {
  if (parts.empty()) throw Error(ErrorCode::invalid_argument, "the model has nothing to plan");
  if (parts.size() > 1)
    std::fprintf(stderr, "kbay: the model runs as %zu plans; this is about the largest\n",
                 parts.size());
  return *std::ranges::max_element(
      parts, {}, [](const Part& part) { return detail::estimate_of(part.plan).least_seconds; });
}

Part largest_part_of_model(const std::string& path, const Options& options) {
  Options on_cpu;
  on_cpu.graph = path;
  on_cpu.sizes = options.sizes;
  on_cpu.precision = options.precision;
  InputFiles none;
  return model_workload(runtime_for(options).backend("cpu"), on_cpu, Inputs::random_where_missing,
                        none)
      .main_part();
}

std::string graph_text(const std::string& argument, const Options& options) {
  if (has_ending(argument, ".onnx"))
    return with_usual_alignment(largest_part_of_model(argument, options).plan).to_text();
  return has_ending(argument, ".kb") ? read_graph_file(argument) : argument;
}

bool has_ending(std::string_view path, std::string_view ending) {
  return path.size() >= ending.size() &&
         strncasecmp(&path[path.size() - ending.size()], &ending.front(), ending.size()) == 0;
}

Backend backend_for(const Runtime& runtime, const Options& options) {
  const Backend backend = options.arch.empty() ? runtime.backend(options.backend)
                                               : detail::absent_backend(runtime, options.arch);
  return options.fallback.empty() ? backend
                                  : backend.with_fallback(runtime.backend(options.fallback));
}

Workload load_workload(const Runtime& runtime, Options options, Inputs wanted) {
  InputFiles given = read_inputs(options.inputs);
  options.plan.on_race = show_race;
  const auto open_backend = [&] {
    const Backend backend = backend_for(runtime, options);
    if (options.backend == "auto" && options.arch.empty())
      std::fprintf(stderr, "kbay: using %s (%s)\n", backend.name().c_str(),
                   backend.description().c_str());
    return backend;
  };
  const auto planned_elsewhere = [&] {
    // Sizes may depend on data, so the model has to run somewhere.
    Options on_cpu = options;
    on_cpu.plan = {};
    Workload work = model_workload(runtime.backend("cpu"), on_cpu, wanted, given);
    work.backend = open_backend();
    for (Part& part : work.parts)
      part.plan = work.backend.plan(with_usual_alignment(part.plan), options.plan);
    return work;
  };
  Workload work = !has_ending(options.graph, ".onnx")
                      ? graph_workload(open_backend, options, wanted, given)
                  : options.arch.empty() ? model_workload(open_backend(), options, wanted, given)
                                         : planned_elsewhere();
  for (const auto& [name, input] : given) {
    if (input.alone)
      std::fprintf(stderr, "kbay: warning: the graph has no input '%s', so '%s' is not used\n",
                   name.c_str(), input.path.c_str());
  }
  return work;
}

}  // namespace kbay::cli

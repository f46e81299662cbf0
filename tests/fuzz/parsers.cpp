// libFuzzer's target, for the parser that KBAY_FUZZ names. Bad input may only throw kbay::Error.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <kbay/kbay.hpp>

#include "base/digest.hpp"
#ifdef KBAY_HAS_ONNX
#include <kbay/onnx.hpp>
#endif

namespace {

using namespace kbay;
namespace fs = std::filesystem;

const fs::path& scratch() {
  static const fs::path folder = fs::current_path() / ("scratch-" + std::to_string(getpid()));
  fs::create_directories(folder);
  return folder;
}

std::string written(const fs::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

Backend open_cpu(const std::string& cache_folder = "", const std::string& errata = "") {
  return Runtime({.threads = 1,
                  .cache_folder = cache_folder,
                  .log_level = LogLevel::off,
                  .errata = errata})
      .backend("cpu");
}

const Backend& shared_cpu() {
  static const Backend backend = open_cpu();
  return backend;
}

const Graph& layer() {
  static const Graph graph = Graph::parse("x: f32[2,3]; w: f32[3,2]; y = relu(x @ w)");
  return graph;
}

void graph_text(const std::string& bytes) {
  const Graph graph = Graph::parse(bytes);
  const std::string text = graph.to_text();
  try {
    const std::string renumbered = Graph::parse(text).to_text();
    if (Graph::parse(renumbered).to_text() != renumbered)
      throw std::logic_error("the text changes:\n" + text);
  } catch (const Error& error) {
    throw std::logic_error(error.what() + (" in:\n" + text));
  }
  (void)shared_cpu().plan(graph);
}

void tensors(const char* name, const std::string& bytes) {
  for (const auto& [key, tensor] : load_tensors(written(scratch() / name, bytes)))
    (void)tensor.to_host(DType::f64);
}

// Fixes up the checksum, or no input would get past it. "@" is replaced by this machine's
// "conditions" field.
void cache_entry(std::string body) {
  const auto tune = [] {
    return open_cpu(scratch()).plan(layer(), {.tune = true, .race_seconds = 0});
  };
  static const auto [path, conditions] = [&] {
    tune();
    const fs::path file = *fs::directory_iterator(scratch() / "kbay-races");
    std::ifstream stream(file);
    const std::string text(std::istreambuf_iterator<char>(stream), {});
    const std::size_t start = text.find("\"conditions\"");
    return std::pair(file, text.substr(start, text.find(',', start) - start));
  }();
  if (const std::size_t mark = body.find("\"@\""); mark != std::string::npos)
    body.replace(mark, 3, conditions);
  written(path, "kbay race 1 " + detail::digest(body) + "\n" + body);
  const CacheListing listing = list_cache(scratch());
  if (listing.damaged == 0) tune();
}

#ifdef KBAY_HAS_ONNX
// A valid model may loop for ever or ask for any amount of work. So no engine is accepted, which
// ends a run once its first plan is traced, and a model with a Loop is only loaded.
void onnx_model(const std::string& bytes) {
  const Model model = load_onnx(shared_cpu(), written(scratch() / "m.onnx", bytes),
                                {.plan = {.accept = [](const StepInfo&) { return false; }}});
  if (bytes.find("Loop") != std::string::npos) return;
  NamedTensors inputs;
  for (const ModelPort& port : model.inputs()) {
    Shape shape = port.shape.value_or(Shape());
    double count = 1;
    for (std::int64_t& size : shape)
      count *= static_cast<double>(std::max<std::int64_t>(size = size < 0 ? 2 : size, 1));
    if (count > 4096) return;
    inputs[port.name] = Tensor::random(port.dtype, shape, 0);
  }
  (void)model.run(inputs);
}
#endif

}  // namespace

extern "C" __attribute__((visibility("default"))) int LLVMFuzzerTestOneInput(const char* data,
                                                                             std::size_t size) {
  using Bytes = const std::string&;
  static const auto parser =
      std::map<std::string, void (*)(Bytes)>{
          {"graph", graph_text},
          {"npy", [](Bytes bytes) { tensors("x.npy", bytes); }},
          {"safetensors", [](Bytes bytes) { tensors("x.safetensors", bytes); }},
          {"gguf",
           [](Bytes bytes) {
             tensors("x.gguf", bytes);
             (void)gguf_metadata(scratch() / "x.gguf");
           }},
          {"errata", [](Bytes bytes) { (void)open_cpu("", bytes).plan(layer()); }},
          {"plan",
           [](Bytes bytes) {
             (void)shared_cpu().load_plan(written(scratch() / "plan.json", bytes));
           }},
          {"cache", [](Bytes bytes) { cache_entry(bytes); }},
#ifdef KBAY_HAS_ONNX
          {"onnx", onnx_model},
#endif
      }
          .at(std::getenv("KBAY_FUZZ"));
  try {
    parser({data, size});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
  return 0;
}

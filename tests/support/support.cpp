#include "support/support.hpp"

#include <dlfcn.h>
#include <kbay/plugin.h>

#include <cmath>
#include <fstream>

namespace test {
namespace {

RuntimeOptions logging_into(RuntimeOptions options, const std::shared_ptr<std::string>& text) {
  options.log = [text](LogLevel, std::string_view message) { text->append(message).append("\n"); };
  return options;
}

}  // namespace

std::string plugin_path(const std::string& folder) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / "plugins" / folder;
}

const Runtime& runtime() {
  // The disk cache is used only when testing a single backend, for its compiled kernels.
  static const std::optional<std::string> kernel_cache =
      std::getenv("KBAY_TEST_BACKEND") == nullptr ? std::optional<std::string>("") : std::nullopt;
  static const Runtime shared(
      {.plugin_paths = {plugin_path("sim")}, .threads = 3, .cache_folder = kernel_cache});
  return shared;
}

Backend cpu() { return runtime().backend("cpu"); }
Backend oracle() { return runtime().backend("reference"); }
Backend sim() { return runtime().backend("sim"); }

void* extension_of(const std::string& plugin, const char* name) {
  void* library = dlopen(plugin_path(plugin).c_str(), RTLD_NOW | RTLD_LOCAL);
  const auto entry =
      reinterpret_cast<decltype(&kbay_plugin_entry)>(dlsym(library, "kbay_plugin_entry"));
  return const_cast<void*>(entry()->extension(name));
}

sim::Control& sim_control() {
  return *static_cast<sim::Control*>(extension_of("sim/kbay-sim.so", sim::kControlExtension));
}

std::vector<Backend> backends() {
  const char* const wanted = std::getenv("KBAY_TEST_BACKEND");
  if (wanted != nullptr && wanted[0] != '-') return {runtime().backend(wanted)};
  std::vector<Backend> usable{cpu(), oracle(), sim()};  // these must always be available
  for (const BackendStatus& status : runtime().backends()) {
    const auto listed = [&](const Backend& backend) { return backend.name() == status.name; };
    if (status.available && std::none_of(usable.begin(), usable.end(), listed))
      usable.push_back(runtime().backend(status.name));
  }
  if (wanted != nullptr)
    std::erase_if(usable, [&](const Backend& backend) { return backend.name() == wanted + 1; });
  return usable;
}

Logged::Logged(RuntimeOptions options) : runtime(logging_into(std::move(options), text)) {}

std::size_t Logged::count(const std::string& part) const {
  std::size_t found = 0;
  for (std::size_t at = text->find(part); at != std::string::npos; at = text->find(part, at + 1))
    ++found;
  return found;
}

Tensor floats(const Floats& values, const Shape& shape) { return Tensor::from(values, shape); }

std::vector<Tensor> run(const Plan& plan, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> outputs = plan.make_outputs(inputs);
  Context context(plan);
  plan.run(context, inputs, outputs);
  context.synchronize();
  return outputs;
}

std::vector<Tensor> run(const Backend& backend, const std::string& text, const NamedTensors& inputs,
                        const PlanOptions& options) {
  NamedTensors uploaded;
  std::map<std::string, TensorSpec> known;
  for (const auto& [name, tensor] : inputs)
    known[name] = (uploaded[name] = backend.upload(tensor)).spec();
  const Plan plan = backend.plan(Graph::parse(text, known), options);
  std::vector<Tensor> ordered;
  for (const Port& port : plan.inputs()) ordered.push_back(uploaded.at(port.name));
  return run(plan, ordered);
}

std::vector<Tensor> random_inputs_for(const Backend& backend, const Plan& plan) {
  std::vector<Tensor> inputs;
  for (const Port& port : plan.inputs()) {
    const Tensor noise = backend.upload(
        Tensor::random(port.spec.dtype, port.spec.shape, inputs.size(), port.index_limit));
    inputs.push_back(port.spec.constant ? noise.as_constant() : noise);
  }
  return inputs;
}

float max_abs_diff(const Floats& a, const Floats& b) {
  REQUIRE(a.size() == b.size());
  float furthest = 0;
  for (std::size_t i = 0; i < a.size(); ++i)
    furthest = std::isnan(a[i] - b[i]) ? kInf : std::max(furthest, std::abs(a[i] - b[i]));
  return furthest;
}

Names engines_of(const Plan& plan) {
  Names engines;
  for (const StepInfo& step : plan.steps()) engines.push_back(step.engine);
  return engines;
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = (std::filesystem::temp_directory_path() / "kbay-test-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(const std::string& name, const std::string& contents) const {
  std::filesystem::create_directories((path_ / name).parent_path());
  std::ofstream(path_ / name, std::ios::binary) << contents;
  return path(name);
}

ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) {
  if (const char* original = std::getenv(name)) original_ = original;
  setenv(name, value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() {
  original_ ? setenv(name_, original_->c_str(), 1) : unsetenv(name_);
}

}  // namespace test

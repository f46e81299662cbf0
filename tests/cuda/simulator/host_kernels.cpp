#include "host_kernels.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <map>
#include <span>
#include <thread>
#include <vector>

#include "counts.hpp"
#include "cuda/batch.hpp"

namespace simulator {
namespace {

namespace fs = std::filesystem;

// Kernels in one run of the compiler.
constexpr std::size_t kFewest = 4;
constexpr std::size_t kMost = 64;

std::map<std::string, HostKernel>& kernels() {
  static auto* const all = new std::map<std::string, HostKernel>;
  return *all;
}

fs::path place_for(const char* kind, const std::string& text) {
  const char* root = std::getenv("KBAY_SIMULATOR_FOLDER");
  if (root == nullptr) throw std::runtime_error("the GPU simulator needs KBAY_SIMULATOR_FOLDER");
  fs::create_directories(fs::path(root) / kind);
  return fs::path(root) / kind / std::to_string(std::hash<std::string>()(text));
}

/// The source that defines kernel `number`'s SimulatedKernel, named simulated_<number>.
std::string description(const std::string& text, std::size_t number) {
  constexpr std::string_view kEntry = "KERNEL ENTRY(BY_VALUE(";
  const std::size_t entry = text.find(kEntry) + kEntry.size();
  const std::string type = text.substr(entry, text.find(')', entry) - entry);
  std::string parameters = text.substr(entry, text.find('{', entry) - entry);
  if (parameters.find("BUFFER_PARAMETERS") != std::string::npos) {
    const std::size_t macro = text.find("#define BUFFER_PARAMETERS");
    parameters = text.substr(macro, text.find('\n', macro) - macro);
  }
  const auto buffers = std::count(parameters.begin(), parameters.end(), '*');
  std::ostringstream out;
  out << "namespace k" << number << " {\nstatic void call(const void* a, char* const* b) { kernel_"
      << number << "(*(const " << type << "*)a";
  for (int i = 0; i < buffers; ++i) out << ", b[" << i << "]";
  out << "); }\nextern \"C\" const SimulatedKernel simulated_" << number << "{call, sizeof(" << type
      << "), " << buffers << ", __bss_start, _end};\n}\n";
  return out.str();
}

std::string command() {
  return "env -u LD_PRELOAD " KBAY_HOST_COMPILER
         " -x c++ -std=c++17 -w -O0 -fPIC -shared -fno-strict-aliasing -fno-exceptions -pipe" +
         std::string(
             is_dry_run()
                 ? " -fsanitize=thread --param tsan-instrument-func-entry-exit=0 -nodefaultlibs"
                 : " -fsanitize=address,undefined,float-cast-overflow"
                   " -fno-sanitize=null,pointer-overflow -fno-sanitize-recover=all");
}

std::string heading(const HostKernel& kernel) {
  std::ostringstream text;
  text << "// " << command() << "\n#define SIMULATED_KERNELS\n"
       << std::ifstream(KBAY_SHIM).rdbuf() << kernel.prelude;
  return text.str();
}

/// A symlink to LIBRARY/SYMBOL, with which other processes find a kernel in any compiled batch.
fs::path kernel_symlink(const HostKernel& kernel) {
  return place_for("signposts", heading(kernel) + kernel.text);
}

bool load(HostKernel& kernel) {
  std::error_code absent;
  const fs::path place = fs::read_symlink(kernel_symlink(kernel), absent);
  void* library = absent ? nullptr : dlopen(place.parent_path().c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library != nullptr)
    kernel.compiled = static_cast<SimulatedKernel*>(dlsym(library, place.filename().c_str()));
  return kernel.compiled != nullptr;
}

void compile(std::span<HostKernel* const> batch) {
  std::string source = heading(*batch[0]);
  for (std::size_t i = 0; i < batch.size(); ++i)
    source += test::enclosed(batch[i]->text, i) + description(batch[i]->text, i);
  const std::string library = place_for("host", source).string() + "." + std::to_string(getpid());
  std::ofstream(library + ".cpp") << source;
  // NOLINTNEXTLINE(bugprone-command-processor)
  if (std::system((command() + " '" + library + ".cpp' -o '" + library + "'").c_str()) != 0)
    std::abort();
  for (std::size_t i = 0; i < batch.size(); ++i) {
    fs::create_symlink(library + "/simulated_" + std::to_string(i), library + ".link");
    fs::rename(library + ".link", kernel_symlink(*batch[i]));
    if (!load(*batch[i])) throw std::runtime_error(dlerror());
  }
}

}  // namespace

HostKernel& add_kernel(const std::string& cubin) {
  const std::size_t split = cubin.find(kEndOfPrelude) + kEndOfPrelude.size();
  const std::string text = cubin.substr(split);
  std::ofstream(place_for("kernels", text)) << text;
  return kernels().emplace(text, HostKernel{cubin.substr(0, split), text}).first->second;
}

void compile_kernels() {
  std::vector<HostKernel*> waiting;
  for (auto& [text, kernel] : kernels()) {
    if (kernel.compiled == nullptr && !load(kernel)) waiting.push_back(&kernel);
  }
  const std::size_t threads = std::thread::hardware_concurrency();
  const std::size_t batch = std::clamp((waiting.size() + threads - 1) / threads, kFewest, kMost);
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> workers(threads);
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (std::size_t first = 0; (first = next.fetch_add(batch)) < waiting.size();)
        compile(std::span(waiting).subspan(first, std::min(batch, waiting.size() - first)));
    });
  }
}

}  // namespace simulator

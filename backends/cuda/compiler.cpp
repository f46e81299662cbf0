#include "compiler.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nvrtc.h>

#include <kbay/sdk/boundary.hpp>
#include <memory>

#include "cubin_cache.hpp"
#include "texts.hpp"

namespace kbay::cuda {
namespace {

void check(nvrtcResult result, const std::string& log = "") {
  if (result == NVRTC_SUCCESS) return;
  throw sdk::Failure(result == NVRTC_ERROR_OUT_OF_MEMORY ? KBAY_OUT_OF_MEMORY : KBAY_FAILED,
                     fmt::format("{}: {}", nvrtcGetErrorString(result), log));
}

/// All the inputs of one NVRTC compilation.
struct Job {
  static constexpr const char* kHeaderNames[] = {"ptx.cuh", "dialect.cuh", "common.inc"};
  std::vector<const char*> headers{texts::ptx, texts::dialect, codegen::common_text()};
  std::string text;
  std::vector<std::string> options;
  std::string version;

  Job(const std::string& body, const std::string& architecture)
      : text("#include \"dialect.cuh\"\n#include \"common.inc\"\n" + body),
        options{"--gpu-architecture=" + architecture, "--std=c++17", "--ptxas-options=-v"} {
    int major = 0;
    int minor = 0;
    check(nvrtcVersion(&major, &minor));
    // Since 12.9, NVRTC would otherwise initialize the driver for a cache of its own.
    if (std::pair(major, minor) >= std::pair(12, 9)) options.emplace_back("--no-cache");
    version = fmt::format("{}.{}", major, minor);
  }

  [[nodiscard]] std::string identity() const {
    return fmt::format("{} {}\n{}{}", version, options, fmt::join(headers, ""), text);
  }
};

Compiled run(const Job& job, bool with_ptx) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, job.text.c_str(), "kernel.cu",
                           static_cast<int>(job.headers.size()), job.headers.data(),
                           Job::kHeaderNames));
  const std::shared_ptr<nvrtcProgram> owner(&program, nvrtcDestroyProgram);
  std::vector<const char*> options;
  for (const std::string& option : job.options) options.push_back(option.c_str());
  const nvrtcResult result =
      nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());

  const auto fetch = [&](auto measure, auto read) {
    std::size_t size = 0;
    check(measure(program, &size));
    std::string bytes(size, '\0');
    check(read(program, bytes.data()));
    return bytes;
  };
  std::string log = fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog);
  std::erase(log, '\0');
  check(result, log);
  return {fetch(nvrtcGetCUBINSize, nvrtcGetCUBIN),
          with_ptx ? fetch(nvrtcGetPTXSize, nvrtcGetPTX).c_str() : "", log};
}

bool has_spills(std::string_view log) {
  constexpr std::string_view kStores = " bytes spill stores";
  for (std::size_t at = 0; (at = log.find(kStores, at + 1)) != std::string_view::npos;) {
    if (!log.substr(0, at).ends_with(" 0")) return true;
  }
  return false;
}

}  // namespace

std::vector<int> supported_architectures() {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> versions(count);
  check(nvrtcGetSupportedArchs(versions.data()));
  return versions;
}

Compiled compile(const std::string& text, const std::string& architecture, bool with_ptx) {
  Job job(text, architecture);
  Compiled compiled = run(job, with_ptx);
  if (!has_spills(compiled.log)) return compiled;
  // ptxas may spill a few registers to local memory, to fit one more block on a multiprocessor.
  job.options.emplace_back("-DALL_REGISTERS");
  return run(job, with_ptx);
}

std::string cached_cubin(const codegen::Source& source, const std::string& architecture,
                         const kbay_host& host) {
  const CubinFile file(host.cache_folder, Job(source.text, architecture).identity());
  if (std::optional<std::string> cubin = file.read()) return *cubin;
  std::string cubin = compile(source.text, architecture).cubin;
  std::string message = fmt::format("compiled {} for {}", source.name, architecture);
  if (const std::error_code problem = file.write(cubin))
    message += fmt::format(", and cannot keep it: {}", problem.message());
  host.log(host.context, KBAY_LOG_INFO, message.c_str());
  return cubin;
}

}  // namespace kbay::cuda

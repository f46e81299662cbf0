#include "inspect.hpp"

#include <fmt/format.h>

#include <codegen/listing.hpp>
#include <map>

#include "compiler.hpp"

namespace kbay::cuda {
namespace {

struct GpuSpec {
  const char* name;
  int version;
  int multiprocessors;
  int clock_mhz;
  int memory_mhz;
  int shared_kib;  ///< maximum opt-in shared memory per block
  int cache_mib;
  double flops_per_second;
  double bytes_per_second;
};

// Published figures. They only steer heuristics and rank offers.
constexpr GpuSpec kTypical[] = {{"T4", 75, 40, 1590, 5001, 64, 4, 65e12, 0.32e12},
                                {"A100", 80, 108, 1410, 1593, 163, 40, 312e12, 2.0e12},
                                {"A10", 86, 72, 1695, 6251, 99, 6, 125e12, 0.6e12},
                                {"L40S", 89, 142, 2520, 9001, 99, 96, 362e12, 0.864e12},
                                {"H100", 90, 132, 1980, 2619, 227, 50, 989e12, 3.35e12},
                                {"B200", 100, 148, 1965, 3996, 227, 126, 2250e12, 7.7e12},
                                {"RTX 5090", 120, 170, 2407, 14001, 99, 96, 209e12, 1.79e12}};

/// Device properties in the JSON format of cudnn::describe_device.
std::string details_of(const GpuSpec& gpu) {
  return fmt::format(
      R"({{"deviceName":"{}","deviceVer":{}0,"driverVer":13000,"cudaDeviceId":0,"pciDeviceId":0,)"
      R"("isTccDriver":0,"supportCoopLaunch":1,"multiProcessorCount":{},"warpSize":32,)"
      R"("smClockRateKHz":{}000,"memClockRateKHz":{}000,"totalGlobalMem":85899345920,)"
      R"("l2CacheSize":{},"maxSharedMemoryPerBlock":49152,"maxSharedMemoryPerBlockOptin":{},)"
      R"("reservedSharedMemoryPerBlock":1024,"maxRegistersPerSM":65536,"regsPerBlock":65536,)"
      R"("maxCtasPerSM":32,"maxThreadsPerSM":2048,"maxThreadsPerBlock":1024,)"
      R"("maxBlockSize":[1024,1024,64],"maxGridSize":[2147483647,65535,65535]}})",
      gpu.name, gpu.version, gpu.multiprocessors, gpu.clock_mhz, gpu.memory_mhz,
      gpu.cache_mib << 20, gpu.shared_kib << 10);
}

}  // namespace

void list_kernel(const codegen::Source& source, const kbay_step& step,
                 const sdk::Listings& listings) {
  thread_local std::map<std::string, Compiled> known;  // many engines share a kernel
  const std::string architecture = step.target->device->architecture;
  Compiled& compiled = known[architecture + source.text];
  if (compiled.cubin.empty()) compiled = compile(source.text, architecture, true);
  listings.add("cuda", source.text);
  listings.add("ptx", compiled.ptx);
  listings.add("registers", compiled.log);
  listings.add("cubin", compiled.cubin);
}

void list_program(const BatchedProgram& program, const kbay_step& step,
                  const sdk::Listings& listings) {
  codegen::Program launched;
  for (const Batch& batch : program.batches) {
    codegen::Launch& launch = launched.launches.emplace_back(codegen::Launch{batch.source()});
    for (const codegen::Launch& member : batch.members) launch.blocks += member.blocks;
  }
  for (const codegen::Source& source : codegen::launched_sources(launched))
    list_kernel(source, step, listings);
  listings.add("config", codegen::launches_as_text(launched));
}

void describe_typical_gpu(std::string_view architecture, kbay_device_info& info) {
  static const auto* const details = [] {
    auto* const all = new std::vector<std::string>;
    for (const GpuSpec& gpu : kTypical) all->push_back(details_of(gpu));
    return all;
  }();
  for (const GpuSpec& gpu : kTypical) {
    if (architecture != fmt::format("sm_{}", gpu.version)) continue;
    info.flags = KBAY_DEVICE_POINTERS;
    info.alignment = 16;
    std::snprintf(info.architecture, sizeof info.architecture, "sm_%d", gpu.version);
    std::snprintf(info.description, sizeof info.description, "%s (%s)", info.architecture,
                  gpu.name);
    info.flops_per_second = gpu.flops_per_second;
    info.bytes_per_second = gpu.bytes_per_second;
    info.launch_seconds = 2e-6;
    info.details = (*details)[&gpu - kTypical].c_str();
    return;
  }
  throw sdk::Failure(KBAY_UNSUPPORTED,
                     "cuda knows sm_75, sm_80, sm_86, sm_89, sm_90, sm_100 and sm_120");
}

}  // namespace kbay::cuda

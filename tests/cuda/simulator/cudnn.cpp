// The real cuDNN validates, lowers and builds every plan, from a description of the GPU. The
// simulator only records the descriptors, and interprets them at execution.
#include <dlfcn.h>

#include <algorithm>

#include "counts.hpp"
#include "cudnn_descriptor.hpp"

using namespace simulator;

namespace {

constexpr std::string_view kH100 =
    R"({"deviceName":"H100","deviceVer":900,"driverVer":13000,"cudaDeviceId":0,"pciDeviceId":0,)"
    R"("isTccDriver":0,"supportCoopLaunch":1,"multiProcessorCount":132,"warpSize":32,)"
    R"("smClockRateKHz":1980000,"memClockRateKHz":2619000,"totalGlobalMem":85899345920,)"
    R"("l2CacheSize":52428800,"maxSharedMemoryPerBlock":49152,"maxSharedMemoryPerBlockOptin":232448,)"
    R"("reservedSharedMemoryPerBlock":1024,"maxRegistersPerSM":65536,"regsPerBlock":65536,)"
    R"("maxCtasPerSM":32,"maxThreadsPerSM":2048,"maxThreadsPerBlock":1024,)"
    R"("maxBlockSize":[1024,1024,64],"maxGridSize":[2147483647,65535,65535]})";

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

struct Handle {
  int gpu = current_gpu();
  cudaStream_t stream = nullptr;
};

Handle& handle_at(cudnnHandle_t handle) { return *reinterpret_cast<Handle*>(handle); }

std::shared_ptr<Descriptor>& noted(const void* descriptor) {
  static auto* const all = new std::map<const void*, std::shared_ptr<Descriptor>>;
  return (*all)[descriptor];
}

std::size_t size_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  return type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR ? 8
                                                                                              : 4;
}

void note(const void* descriptor, cudnnBackendAttributeName_t name,
          cudnnBackendAttributeType_t type, std::int64_t count, const void* elements) {
  const Lock held = lock();
  Descriptor& noting = *noted(descriptor);
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const auto* bytes = static_cast<const char*>(elements);
    noting.values[name].assign(bytes, bytes + count * size_of(type));
    return;
  }
  for (std::int64_t i = 0; i < count; ++i)
    noting.links[name].push_back(noted(static_cast<void* const*>(elements)[i]));
}

void note_tensor_cores(cudnnBackendDescriptor_t engine) {
  cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
  std::int64_t count = 0;
  cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                           std::size(notes), &count, notes);
  const Lock held = lock();
  noted(engine)->uses_tensor_cores =
      std::count(notes, notes + count, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0;
}

cudnnBackendDescriptor_t described_gpu() {
  cudnnBackendDescriptor_t properties = nullptr;
  cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &properties);
  cudnnBackendSetAttribute(properties, CUDNN_ATTR_DEVICEPROP_DEVICE_ID, CUDNN_TYPE_INT32, 0,
                           nullptr);
  cudnnBackendFinalize(properties);
  return properties;
}

}  // namespace

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = reinterpret_cast<cudnnHandle_t>(new Handle);
  return CUDNN_STATUS_SUCCESS;
}

// The real one records an event on the stream.
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle_at(handle).stream = stream;
  return enqueue(stream, [] {}) == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  *stream = handle_at(handle).stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  static const auto real = REAL(cudnnBackendCreateDescriptor);
  const cudnnStatus_t status = real(type, descriptor);
  const Lock held = lock();
  // The real heuristics read the current device, which is GPU 0 if no context is current.
  if (type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
    ++counts().heuristics_on_gpu[std::max(current_gpu(), 0)];
  if (status == CUDNN_STATUS_SUCCESS)
    noted(*descriptor) = std::make_shared<Descriptor>(Descriptor{type});
  return status;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* elements) {
  static const auto real = REAL(cudnnBackendSetAttribute);
  if (name == CUDNN_ATTR_DEVICEPROP_DEVICE_ID)
    return real(descriptor, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                kH100.size() + 1, kH100.data());
  if (type == CUDNN_TYPE_HANDLE) return CUDNN_STATUS_SUCCESS;
  if (name == CUDNN_ATTR_ENGINE_GLOBAL_INDEX) {
    static auto* const properties = described_gpu();
    real(descriptor, CUDNN_ATTR_ENGINE_DEVICEPROP, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
         static_cast<const void*>(&properties));
  }
  if (name == CUDNN_ATTR_ENGINECFG_ENGINE)
    note_tensor_cores(*static_cast<const cudnnBackendDescriptor_t*>(elements));
  note(descriptor, name, type, count, elements);
  return real(descriptor, name, type, count, elements);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  const Lock held = lock();
  if (handle_at(handle).gpu != current_gpu())
    return refuse(CUDNN_STATUS_BAD_PARAM, "the handle is another GPU's");
  const Descriptor& engine =
      noted(plan)->link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).link(CUDNN_ATTR_ENGINECFG_ENGINE);
  try {
    if (enqueue(handle_at(handle).stream, interpret(engine, *noted(pack))) == cudaSuccess)
      return CUDNN_STATUS_SUCCESS;
  } catch (const std::exception& problem) {
    refuse(0, problem.what());
  }
  return CUDNN_STATUS_BAD_PARAM;
}

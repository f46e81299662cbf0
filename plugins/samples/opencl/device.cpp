#include "device.hpp"

#include <fmt/format.h>

#include "texts.hpp"

namespace kbay::opencl {
namespace {

/// The latest recording of a kbay_event. OpenCL creates a new cl_event for each.
using Mark = Owned<cl_event, clReleaseEvent>;

Mark& mark_of(kbay_event event) { return *static_cast<Mark*>(event); }

template <class T>
T property(cl_device_id device, cl_device_info name) {
  T value{};
  check(clGetDeviceInfo(device, name, sizeof value, &value, nullptr), "clGetDeviceInfo");
  return value;
}

/// `query` takes the last three arguments of a clGet...Info.
template <class Query>
std::string text_from(Query query) {
  std::size_t size = 0;
  check(query(0, nullptr, &size), "a query");
  std::string text(size + 1, '\0');
  check(query(size, text.data(), nullptr), "a query");
  return text.c_str();
}

std::string text_property(cl_device_id device, cl_device_info name) {
  return text_from([&](auto... rest) { return clGetDeviceInfo(device, name, rest...); });
}

/// The devices, on all platforms, that can run the generated kernels.
std::vector<cl_device_id> usable_devices() {
  constexpr cl_uint kMost = 64;
  cl_platform_id platforms[kMost];
  cl_uint platform_count = 0;
  if (clGetPlatformIDs(kMost, platforms, &platform_count) != CL_SUCCESS || platform_count == 0)
    throw sdk::Failure(KBAY_UNAVAILABLE, "no OpenCL driver is installed");
  std::vector<cl_device_id> usable;
  for (cl_platform_id platform : std::span(platforms, std::min(platform_count, kMost))) {
    cl_device_id devices[kMost];
    cl_uint count = 0;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, kMost, devices, &count) != CL_SUCCESS)
      continue;
    std::ranges::copy_if(
        std::span(devices, std::min(count, kMost)), std::back_inserter(usable),
        [](cl_device_id device) {
          return property<cl_device_fp_config>(device, CL_DEVICE_DOUBLE_FP_CONFIG) != 0 &&
                 property<std::size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE) >= codegen::kThreads;
        });
  }
  if (usable.empty())
    throw sdk::Failure(KBAY_UNAVAILABLE, "no OpenCL device has f64 and work-groups of 256");
  return usable;
}

}  // namespace

void check(cl_int status, const char* call) {
  if (status == CL_SUCCESS) return;
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_INVALID_BUFFER_SIZE ||
      status == CL_OUT_OF_HOST_MEMORY)
    throw std::bad_alloc();
  throw sdk::Failure(KBAY_FAILED, fmt::format("{} failed with status {}", call, status));
}

int Device::count() { return static_cast<int>(usable_devices().size()); }

Device::Device(const kbay_host& host, int index, kbay_device_info& info)
    : host_(host), id_(usable_devices().at(index)) {
  cl_int status = CL_SUCCESS;
  context_.reset(clCreateContext(nullptr, 1, &id_, nullptr, nullptr, &status));
  check(status, "clCreateContext");
  std::snprintf(info.description, sizeof info.description, "%s, driver %s",
                text_property(id_, CL_DEVICE_NAME).c_str(),
                text_property(id_, CL_DRIVER_VERSION).c_str());
  std::snprintf(info.architecture, sizeof info.architecture, "opencl");
  info.alignment = 16;
  info.launch_seconds = 1e-5;
}

void* Device::allocate(std::int64_t bytes, kbay_stream) {
  cl_int status = CL_SUCCESS;
  cl_mem memory = clCreateBuffer(context_.get(), CL_MEM_READ_WRITE, bytes, nullptr, &status);
  check(status, "clCreateBuffer");
  return memory;
}

// OpenCL keeps an object until the work that uses it is complete.
void Device::release(void* handle, std::int64_t, kbay_stream) {
  clReleaseMemObject(static_cast<cl_mem>(handle));
}

void Device::upload(kbay_buffer to, const void* from, std::int64_t bytes, kbay_stream stream) {
  check(clEnqueueWriteBuffer(queue_of(stream), memory_of(to), CL_FALSE, to.offset, bytes, from, 0,
                             nullptr, nullptr),
        "clEnqueueWriteBuffer");
}

void Device::download(void* to, kbay_buffer from, std::int64_t bytes, kbay_stream stream) {
  check(clEnqueueReadBuffer(queue_of(stream), memory_of(from), CL_FALSE, from.offset, bytes, to, 0,
                            nullptr, nullptr),
        "clEnqueueReadBuffer");
}

kbay_stream Device::create_stream() {
  cl_int status = CL_SUCCESS;
  cl_command_queue queue =
      clCreateCommandQueue(context_.get(), id_, CL_QUEUE_PROFILING_ENABLE, &status);
  check(status, "clCreateCommandQueue");
  return queue;
}

void Device::destroy_stream(kbay_stream stream) { clReleaseCommandQueue(queue_of(stream)); }
void Device::synchronize(kbay_stream stream) { check(clFinish(queue_of(stream)), "clFinish"); }

kbay_event Device::create_event() { return new Mark; }
void Device::destroy_event(kbay_event event) { delete &mark_of(event); }

void Device::record(kbay_event event, kbay_stream stream) {
  cl_event mark = nullptr;
  check(clEnqueueMarkerWithWaitList(queue_of(stream), 0, nullptr, &mark),
        "clEnqueueMarkerWithWaitList");
  mark_of(event).reset(mark);
  check(clFlush(queue_of(stream)), "clFlush");  // or another queue could wait forever
}

void Device::wait(kbay_stream stream, kbay_event event) {
  if (cl_event mark = mark_of(event).get())
    check(clEnqueueBarrierWithWaitList(queue_of(stream), 1, &mark, nullptr),
          "clEnqueueBarrierWithWaitList");
}

double Device::elapsed(kbay_event start, kbay_event stop) {
  const auto nanoseconds = [](kbay_event event) {
    cl_ulong time = 0;
    check(clGetEventProfilingInfo(mark_of(event).get(), CL_PROFILING_COMMAND_END, sizeof time,
                                  &time, nullptr),
          "clGetEventProfilingInfo");
    return time;
  };
  return 1e-9 * static_cast<double>(nanoseconds(stop) - nanoseconds(start));
}

Function& Device::function(const codegen::Source& source) {
  const std::scoped_lock lock(mutex_);
  Function& function = functions_[source.text];
  if (function.kernel) return function;

  host_.log(host_.context, KBAY_LOG_INFO, ("opencl: compiling " + source.name).c_str());
  const char* texts[] = {texts::dialect, codegen::common_text(), source.text.c_str()};
  cl_int status = CL_SUCCESS;
  const Owned<cl_program, clReleaseProgram> program(
      clCreateProgramWithSource(context_.get(), std::size(texts), texts, nullptr, &status));
  check(status, "clCreateProgramWithSource");
  // OpenCL's default division is less accurate than the correctness check requires.
  const bool can_round = (property<cl_device_fp_config>(id_, CL_DEVICE_SINGLE_FP_CONFIG) &
                          CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  if (clBuildProgram(program.get(), 1, &id_,
                     can_round ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w", nullptr,
                     nullptr) != CL_SUCCESS) {
    throw sdk::Failure(KBAY_FAILED,
                       source.name + " does not compile: " + text_from([&](auto... rest) {
                         return clGetProgramBuildInfo(program.get(), id_, CL_PROGRAM_BUILD_LOG,
                                                      rest...);
                       }));
  }
  function.kernel.reset(clCreateKernel(program.get(), source.name.c_str(), &status));
  check(status, "clCreateKernel");
  return function;
}

}  // namespace kbay::opencl

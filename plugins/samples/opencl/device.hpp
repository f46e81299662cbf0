// An OpenCL device. A handle is a cl_mem, a stream is an in-order cl_command_queue, and the
// native handle is the cl_context.
#pragma once

#include <CL/cl.h>

#include <codegen/program.hpp>
#include <kbay/sdk.hpp>
#include <map>
#include <mutex>

namespace kbay::opencl {

/// Throws unless the status is CL_SUCCESS.
void check(cl_int status, const char* call);

template <auto Release>
struct Releaser {
  void operator()(auto* object) const { Release(object); }
};
template <class Handle, auto Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Release>>;

inline cl_mem memory_of(kbay_buffer buffer) { return static_cast<cl_mem>(buffer.handle); }
inline cl_command_queue queue_of(kbay_stream stream) {
  return static_cast<cl_command_queue>(stream);
}

struct Function {
  std::mutex mutex;  ///< needed because a cl_kernel stores its arguments
  Owned<cl_kernel, clReleaseKernel> kernel;
};

class Device {
 public:
  static int count();
  Device(const kbay_host& host, int index, kbay_device_info& info);

  void* allocate(std::int64_t bytes, kbay_stream stream);
  void release(void* handle, std::int64_t bytes, kbay_stream stream);
  void upload(kbay_buffer to, const void* from, std::int64_t bytes, kbay_stream stream);
  void download(void* to, kbay_buffer from, std::int64_t bytes, kbay_stream stream);

  kbay_stream create_stream();
  void destroy_stream(kbay_stream stream);
  void synchronize(kbay_stream stream);

  kbay_event create_event();
  void destroy_event(kbay_event event);
  void record(kbay_event event, kbay_stream stream);
  void wait(kbay_stream stream, kbay_event event);
  double elapsed(kbay_event start, kbay_event stop);

  void* native() { return context_.get(); }

  /// Compiled on first use, and kept while the device is open.
  Function& function(const codegen::Source& source);

 private:
  const kbay_host& host_;
  cl_device_id id_;
  Owned<cl_context, clReleaseContext> context_;
  std::mutex mutex_;
  std::map<std::string, Function> functions_;
};

}  // namespace kbay::opencl

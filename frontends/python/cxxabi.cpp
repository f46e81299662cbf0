// The one function that oneDNN needs from a newer libstdc++. CMakeLists.txt explains how it is
// found.
#include <cxxabi.h>

#include <exception>

// A compiler calls this when an exception leaves a noexcept function. Catching the exception first
// lets the terminate handler print it.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the C++ ABI fixes the name
extern "C" [[noreturn]] void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) __cxxabiv1::__cxa_begin_catch(exception);
  std::terminate();
}

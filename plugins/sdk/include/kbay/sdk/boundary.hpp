// Converts exceptions thrown inside a plugin to status codes at the C ABI boundary.
#pragma once

#include <kbay/plugin.h>

#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>

namespace kbay::sdk {

struct Failure : std::runtime_error {
  Failure(kbay_status code, const std::string& message)
      : std::runtime_error(message), status(code) {}
  kbay_status status;
};

template <class Action>
kbay_status guarded(kbay_error* error, Action action) noexcept {
  const auto report = [&](kbay_status status, const char* message) {
    std::snprintf(error->message, sizeof error->message, "%s", message);
    return status;
  };
  try {
    action();
    return KBAY_OK;
  } catch (const Failure& failure) {
    return report(failure.status, failure.what());
  } catch (const std::bad_alloc&) {
    return report(KBAY_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& failure) {
    return report(KBAY_FAILED, failure.what());
  } catch (...) {
    return report(KBAY_FAILED, "an unknown exception");
  }
}

}  // namespace kbay::sdk

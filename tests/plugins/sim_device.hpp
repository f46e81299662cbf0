#pragma once

#include <kbay/plugin.h>

#include <functional>

#include "sim_control.hpp"

namespace sim {

Control& control();
const void* extension(const char* name);

/// An exception from the work is reported by the stream's next synchronization.
void enqueue(kbay_stream stream, std::function<void()> work);
/// The host address of a buffer. Throws unless the bytes from `begin` to `end` are allocated.
char* resolve(kbay_buffer buffer, std::int64_t begin, std::int64_t end);
/// Throws unless the runtime has made the device current on this thread.
void require_current();

}  // namespace sim

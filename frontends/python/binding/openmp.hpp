#pragma once

#include <kbay/runtime.hpp>

namespace kbay::python {

/// Runs jobs on the threads of the OpenMP runtime that a loaded library uses. Those spin for up to
/// 200 ms after each of the library's own ops, so a second pool would get half of the processor.
/// Returns null if the library does not use OpenMP.
std::shared_ptr<Executor> openmp_executor(const std::string& library, int threads);

}  // namespace kbay::python

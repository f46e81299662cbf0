// Compiles a kernel's file into a shared library.
#pragma once

#include "explore/listing.hpp"
#include "print.hpp"

namespace kbay::cli {

struct KernelSource {
  std::string path;   ///< its ending gives the language
  std::string flags;  ///< further ones for the compiler, separated by spaces
  std::string arch;   ///< for CUDA: "sm_90", or "native"

  [[nodiscard]] bool is_cuda() const;
  [[nodiscard]] std::string file_name() const;
};

struct CompiledKernel {
  std::string failure{};   ///< empty if it was built
  std::string messages{};  ///< the compiler's errors and warnings
  std::string library{};
  std::string function{};
  bool uses_openmp = false;
  bool uses_threads = false;
  std::vector<Routine> routines{};  ///< the file's own functions, for the host
  Json code = Json::object();       ///< for CUDA: `ptx`, `sass` and `registers`

  /// The source line of the instruction at this offset in the library, or 0.
  [[nodiscard]] int line_at(Address address) const;
  /// `samples` are by offset in the library.
  [[nodiscard]] std::string assembly(const Samples& samples) const;
};

/// The library is written into `folder`.
CompiledKernel compile_kernel(const KernelSource& source, const std::string& folder);

}  // namespace kbay::cli

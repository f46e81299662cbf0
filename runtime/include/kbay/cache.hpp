// The on-disk cache of autotuning results ("races") and compiled kernels. `folder` means the same
// as RuntimeOptions::cache_folder.
#pragma once

#include <kbay/error.hpp>
#include <kbay/options.hpp>

namespace kbay {

struct CachedRace {
  std::string device{};
  std::string graph{};  ///< the tuned subgraph, as graph text
  /// The engine of the winner's first step. Empty if the decomposition won or nothing was tuned.
  std::string engine{};
  std::string knobs{};
  double seconds = 0;
};

struct CacheListing {
  std::string folder{};
  std::vector<CachedRace> races{};
  std::int64_t damaged = 0;  ///< corrupt entries, which will be tuned again
  std::int64_t kernel_files = 0;
  std::int64_t bytes = 0;
};

KBAY_API CacheListing list_cache(const std::optional<std::string>& folder = {});
/// Removes autotuning results and compiled kernels. Other files in the folder are left alone.
KBAY_API void clear_cache(const std::optional<std::string>& folder = {});

}  // namespace kbay

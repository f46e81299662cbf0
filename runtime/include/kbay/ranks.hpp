// Multi-process jobs, as launched by mpirun. docs/sharding.md is the guide.
#pragma once

#include <kbay/runtime.hpp>

namespace kbay {

namespace detail {
struct RanksData;
}

struct RanksOptions {
  /// By default, ranks that share CPU cores split them between their thread pools.
  RuntimeOptions runtime{};
  /// Waiting for another rank fails after this long without progress.
  double timeout_seconds = 600;
};

/// This process's membership in a multi-process job. The constructor and `backend` are collective:
/// every rank must call them.
class KBAY_API Ranks {
 public:
  explicit Ranks(const RanksOptions& options = {});

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  [[nodiscard]] int local_rank() const;  ///< the rank among those on this machine

  /// Like Runtime::backend, but the backend can also run collectives. A name without an index
  /// selects the device with the local rank's index.
  [[nodiscard]] Backend backend(std::string_view name = "auto") const;

 private:
  std::shared_ptr<const detail::RanksData> data_;
};

}  // namespace kbay

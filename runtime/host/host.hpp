#pragma once

#include <kbay/runtime.hpp>

#include "host/cache.hpp"
#include "host/thread_pool.hpp"

namespace kbay::detail {

/// The thread pool, allocator and log that one Runtime provides to its plugins.
class Host {
 public:
  explicit Host(const RuntimeOptions& options);
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;

  [[nodiscard]] const kbay_host* table() const { return &table_; }
  [[nodiscard]] Cache& cache() const { return cache_; }
  [[nodiscard]] bool logs(LogLevel level) const { return level <= log_level_; }
  void log(LogLevel level, std::string_view message) const noexcept;

 private:
  void parallel_for(std::int64_t count, kbay_task task, void* closure);

  kbay_host table_{};
  std::shared_ptr<Executor> executor_;
  std::shared_ptr<Allocator> allocator_;
  mutable Cache cache_;
  std::string kernels_folder_;
  std::unique_ptr<ThreadPool> pool_;
  LogLevel log_level_;
  Log log_;
};

/// Empty if the variable is not set.
std::string environment(const char* name);
LogLevel log_level_from_environment();
Log log_from_environment();

}  // namespace kbay::detail

#pragma once

#include <iosfwd>
#include <kbay/backend.hpp>

namespace kbay {

namespace detail {
class Registry;
}

enum class LogLevel { off, error, warning, info, debug };
/// A log callback. It may be called from any thread.
using Log = std::function<void(LogLevel, std::string_view)>;
/// Appends to a file, or writes to "stdout" or "stderr".
KBAY_API Log log_to(const std::string& path);
/// The stream must outlive the runtime and everything created from it.
KBAY_API Log log_to(std::ostream& stream);

/// Implement this to replace Kernelbay's thread pool with the application's own.
class KBAY_API Executor {
 public:
  virtual ~Executor() = default;
  [[nodiscard]] virtual int threads() const = 0;
  /// Calls `job` once with each number below `count`, which is at most threads(), and returns when
  /// all are done. They may run one after another. Several threads may call this at once.
  virtual void run(int count, const std::function<void(int)>& job) noexcept = 0;
};

/// Implement this to supply the host memory that backends allocate. It must be thread-safe.
class KBAY_API Allocator {
 public:
  virtual ~Allocator() = default;
  /// Returns null when out of memory.
  virtual void* allocate(std::size_t bytes, std::size_t alignment) noexcept = 0;
  virtual void release(void* memory, std::size_t bytes, std::size_t alignment) noexcept = 0;
};

struct RuntimeOptions {
  /// Plugin files or folders, searched before KBAY_PLUGIN_PATH and the bundled plugins.
  std::vector<std::string> plugin_paths{};
  /// 0 means KBAY_THREADS, or else as many as the affinity mask and the CPU quota allow.
  int threads = 0;
  std::shared_ptr<Executor> executor{};
  std::shared_ptr<Allocator> allocator{};
  /// By default KBAY_CACHE_DIR, or else kbay/ in the XDG cache folder. "" disables the disk cache.
  std::optional<std::string> cache_folder{};
  /// By default KBAY_LOG, or else warnings.
  std::optional<LogLevel> log_level{};
  /// By default messages go to KBAY_LOG_FILE, or else to stderr.
  Log log{};
  /// Rules that block engines, as files and as JSON text. KBAY_ERRATA_FILE adds to them.
  std::vector<std::string> errata_files{};
  std::string errata{};
};

struct BackendStatus {
  std::string name{};
  bool available = false;
  std::string reason{};  ///< why it is not available
  std::string description{};
};

struct PluginStatus {
  std::string path{};
  std::string device{};
  bool loaded = false;
  std::string reason{};  ///< why it is not loaded
  std::string name{};
  std::string version{};
  std::vector<std::string> ops{};  ///< the custom ops that it defines
};

/// Finds plugins, and loads each when its device is first requested. This is a thread-safe handle.
class KBAY_API Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options = {});

  /// "NAME" or "NAME:INDEX" returns that backend, or throws with the reason. "auto" is KBAY_BACKEND
  /// if that is set, else CUDA if it is usable, else the CPU.
  [[nodiscard]] Backend backend(std::string_view name = "auto") const;

  // These two load every plugin that was found, except those that only Ranks uses.
  [[nodiscard]] std::vector<BackendStatus> backends() const;
  [[nodiscard]] std::vector<PluginStatus> plugins() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::Registry> data_;
};

KBAY_API std::string version();

}  // namespace kbay

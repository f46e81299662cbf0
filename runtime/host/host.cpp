#include "host/host.hpp"

#include <charconv>

#include "base/layout.hpp"
#include "base/message.hpp"
#include "base/subnormals.hpp"
#include "host/memory.hpp"
#include "host/resources.hpp"

namespace kbay::detail {
namespace {

constexpr int kMaxThreads = 1024;

int thread_count(const RuntimeOptions& options) {
  int threads = options.executor ? options.executor->threads() : options.threads;
  std::string origin = cat("the thread count ", threads);
  if (threads == 0 && !options.executor) {
    const std::string text = environment("KBAY_THREADS");
    if (text.empty()) return std::min(usable_cpus(), kMaxThreads);
    origin = cat("KBAY_THREADS=", quote(text));
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, threads).ptr != end) threads = 0;
  }
  if (threads < 1 || threads > kMaxThreads)
    refuse(origin, " is not a number from 1 to ", kMaxThreads);
  return threads;
}

std::string cache_subfolder(const RuntimeOptions& options, const char* name) {
  const std::string folder = cache_folder(options.cache_folder);
  return folder.empty() ? "" : cat(folder, "/", name);
}

}  // namespace

std::string environment(const char* name) {
  const char* value = secure_getenv(name);
  return value == nullptr ? "" : value;
}

Host::Host(const RuntimeOptions& options)
    : executor_(options.executor),
      allocator_(options.allocator),
      cache_(cache_subfolder(options, kRacesFolder)),
      kernels_folder_(cache_subfolder(options, kKernelsFolder)),
      log_level_(options.log_level ? *options.log_level : log_level_from_environment()),
      log_(options.log ? options.log : log_from_environment()) {
  table_ = {
      .size = sizeof table_,
      .threads = thread_count(options),
      .context = this,
      .parallel_for =
          [](void* self, std::int64_t count, kbay_task task, void* closure) {
            static_cast<Host*>(self)->parallel_for(count, task, closure);
          },
      .allocate =
          [](void* self, std::int64_t bytes) {
            Allocator* own = static_cast<Host*>(self)->allocator_.get();
            return own != nullptr ? own->allocate(bytes, kMaxAlignment) : allocate_host(bytes);
          },
      .release =
          [](void* self, void* memory, std::int64_t bytes) {
            Allocator* own = static_cast<Host*>(self)->allocator_.get();
            own != nullptr ? own->release(memory, bytes, kMaxAlignment)
                           : release_host(memory, bytes);
          },
      .log =
          [](void* self, std::int32_t level, const char* message) {
            static_cast<Host*>(self)->log(
                static_cast<LogLevel>(std::clamp<int>(level, KBAY_LOG_ERROR, KBAY_LOG_DEBUG)),
                message);
          },
      .cache_folder = kernels_folder_.empty() ? nullptr : kernels_folder_.c_str(),
  };
  if (executor_) return;
  pool_ = std::make_unique<ThreadPool>(table_.threads);
  if (may_be_pinned_by_hidden_openmp())
    log(LogLevel::warning,
        "OpenMP may have pinned this thread to one core, which Kernelbay's threads would share: "
        "set OMP_PROC_BIND=false, and unset OMP_PLACES, GOMP_CPU_AFFINITY and KMP_AFFINITY");
}

void Host::parallel_for(std::int64_t count, kbay_task task, void* closure) {
  // Workers use the caller's flush-to-zero mode, so that results do not depend on the thread.
  auto as_caller = [=, mode = SubnormalMode::current()](std::int64_t index, int worker) {
    const SubnormalMode same(mode);
    task(closure, index, worker);
  };
  const kbay_task forward = [](void* body, std::int64_t index, std::int32_t worker) {
    (*static_cast<decltype(as_caller)*>(body))(index, worker);
  };
  if (pool_) return pool_->parallel_for(count, forward, &as_caller);
  std::atomic<std::int64_t> next{0};
  const auto job = [&](int worker) {
    for (std::int64_t index = next++; index < count; index = next++) as_caller(index, worker);
  };
  const auto jobs = static_cast<int>(std::min<std::int64_t>(count, table_.threads));
  jobs > 1 ? executor_->run(jobs, std::cref(job)) : job(0);
}

void Host::log(LogLevel level, std::string_view message) const noexcept {
  try {
    if (logs(level)) log_(level, message);
  } catch (...) {  // NOLINT(bugprone-empty-catch): a plugin may be the caller
  }
}

}  // namespace kbay::detail

#include <csignal>
#include <kbay/ranks.hpp>

#include "base/access.hpp"
#include "base/message.hpp"
#include "host/resources.hpp"
#include "loader/backend.hpp"

namespace kbay {

using namespace detail;

struct detail::RanksData {
  Job job;
  int local_rank;
  std::vector<Plugin> plugins;
  Runtime runtime;
};

namespace {

/// Restores the application's signal handlers, which MPI and its dependencies replace when they
/// load and initialize.
class SignalHandlerGuard {
 public:
  SignalHandlerGuard() {
    for (auto& [signal, action] : saved_) sigaction(signal, nullptr, &action);
  }
  SignalHandlerGuard(const SignalHandlerGuard&) = delete;
  SignalHandlerGuard& operator=(const SignalHandlerGuard&) = delete;
  ~SignalHandlerGuard() {
    for (const auto& [signal, action] : saved_) sigaction(signal, &action, nullptr);
  }

 private:
  std::map<int, struct sigaction> saved_{{SIGABRT, {}}, {SIGBUS, {}}, {SIGFPE, {}},
                                         {SIGHUP, {}},  {SIGILL, {}}, {SIGSEGV, {}}};
};

bool is_usable(Plugin& plugin, std::vector<std::string>& reasons) {
  if (!plugin.tried) plugin.load();
  if (!plugin.status.loaded)
    reasons.push_back(cat(plugin.status.path, " is not loaded: ", plugin.status.reason));
  return plugin.status.loaded && plugin.ranks_api;
}

Job join_job(std::vector<Plugin>& plugins, double timeout_seconds) {
  const SignalHandlerGuard handlers;
  std::vector<std::string> reasons;
  for (Plugin& plugin : plugins) {
    if (!is_usable(plugin, reasons) || plugin.ranks_api->join == nullptr) continue;
    const kbay_job* job = nullptr;
    PluginError error;
    error.check(plugin.ranks_api->join(timeout_seconds, &job, error.get()), plugin.status.name);
    return Job(*job);
  }
  fail(ErrorCode::unavailable, "cannot join the other ranks: ",
       reasons.empty() ? "there is no plugin for that, such as kbay-cpu-mpi-ranks.so"
                       : join(reasons, "; "));
}

std::string affinity_mask() {
  const CpuSet cpus = allowed_cpus();
  const std::string mask(reinterpret_cast<const char*>(cpus.mask.data()), sizeof cpus.mask);
  return mask.substr(0, mask.find_last_not_of('\0') + 1);
}

RanksData start(RuntimeOptions options, double timeout_seconds) {
  if (!(timeout_seconds > 0)) refuse("the timeout has to be positive, and is ", timeout_seconds);
  std::vector<Plugin> plugins = find_plugins(options.plugin_paths);
  std::erase_if(plugins, [](const Plugin& plugin) { return !plugin.is_for_ranks(); });
  const Job job = join_job(plugins, timeout_seconds);

  job.agree("the making of kbay::Ranks");
  const std::string machine = cat(job.table()->machine, " ");
  const std::vector<std::string> seats = job.exchange(machine + affinity_mask());
  const auto local_rank =
      std::count_if(seats.begin(), seats.begin() + job.rank(),
                    [&](const auto& seat) { return seat.starts_with(machine); });
  const auto sharers = static_cast<int>(std::ranges::count(seats, seats[job.rank()]));
  if (options.threads == 0 && environment("KBAY_THREADS").empty())
    options.threads = std::max(1, usable_cpus() / sharers);
  return {job, static_cast<int>(local_rank), std::move(plugins), Runtime(options)};
}

}  // namespace

Ranks::Ranks(const RanksOptions& options)
    : data_(std::make_shared<RanksData>(start(options.runtime, options.timeout_seconds))) {}

int Ranks::rank() const { return data_->job.rank(); }
int Ranks::size() const { return data_->job.size(); }
int Ranks::local_rank() const { return data_->local_rank; }

Backend Ranks::backend(std::string_view name) const {
  const Backend plain = backend_round_robin(data_->runtime, name, local_rank());
  const auto joint = std::make_shared<BackendData>(*Access::data(plain));
  const Job& job = joint->job.emplace(data_->job);
  const std::string device = plain.name().substr(0, plain.name().find(':'));
  job.agree("the backend " + device);

  const SignalHandlerGuard handlers;
  const Device::Scope scope(*joint->device);
  const std::size_t others = joint->plugins.size();
  std::vector<std::string> reasons;
  for (Plugin plugin : data_->plugins) {
    if (plugin.status.device != device || !is_usable(plugin, reasons)) continue;
    try {
      PluginError error;
      if (const auto connect = plugin.ranks_api->connect)
        error.check(connect(job.table(), &joint->device->info(), error.get()), plugin.status.name);
      joint->plugins.push_back(plugin);
    } catch (const Error& error) {
      reasons.emplace_back(error.what());
    }
  }
  if (joint->plugins.size() == others && size() > 1)
    fail(ErrorCode::unavailable, "backend ", quote(device), " has no collectives: ",
         reasons.empty() ? cat("there is no plugin kbay-", device, "-NAME-ranks.so")
                         : join(reasons, "; "));
  for (const std::string& reason : reasons) joint->device->host().log(LogLevel::warning, reason);
  return Access::make<Backend>(joint);
}

}  // namespace kbay

#pragma once

#include <cmath>
#include <kbay/kbay.hpp>

namespace kbay::cli {

struct Options {
  std::string graph;
  std::vector<std::string> inputs;
  std::map<std::string, std::int64_t> sizes;
  /// For bench and try: the named sizes that have several values.
  std::map<std::string, std::vector<std::int64_t>> swept_sizes;
  std::string backend = "auto";
  std::string fallback;
  std::optional<DType> precision;
  bool needs_plans = true;  ///< false spares a model the run that finds its plans
  int threads = 0;
  std::vector<std::string> errata;
  PlanOptions plan;
  std::uint64_t seed = 0;
  bool json = false;

  std::string output;
  bool random = false;
  bool check = false;
  std::optional<double> max_error;
  double seconds = 0.5;
  bool profiles = false;
  std::string profile;  ///< the file for a Chrome trace
  std::string against;

  std::string target;  ///< the target of conform, or the name of a new plugin
  std::string only;
  std::string only_case;
  std::size_t every = 1;
  std::optional<double> sweep_seconds;
  std::optional<std::int64_t> rounds;
  unsigned jobs = 0;
  double timeout = 120;
  bool keep_going = false;
  std::string junit;
  std::string matrix;
  bool device = false;

  std::string arch;
  bool serve = false;
  bool stream = false;  ///< run as a worker of `explore --serve`
  bool allows_kernels = false;
  int port = 0;
  double most_bytes = HUGE_VAL;  ///< explore only runs steps whose tensors fit in this
  std::vector<std::string> command_line;
  std::string aim = "latency";

  std::string kernel;
  std::string compiler_flags;
  std::string plugin_folder;
  bool watches = false;
  bool shows_code = false;
  std::optional<double> call_timeout;
};

/// A mistake on the command line that only shows once the graph is known.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline Runtime runtime_for(const Options& options) {
  return Runtime({.threads = options.threads, .errata_files = options.errata});
}

/// Takes NAME=N, or NAME=N,N,... for a sweep.
void add_size(Options& options, const std::string& text);
/// The sizes of each run of a sweep: every combination of the swept values.
std::vector<std::map<std::string, std::int64_t>> swept_combinations(const Options& options);

// Each returns the exit status.
int list_backends(const Options& options);
int run(const Options& options);
int bench(const Options& options);
int plan(const Options& options);
int diff(const Options& options);
int run_conformance(const Options& options);
int new_plugin(const Options& options);
int try_kernel(const Options& options);
int explore(const Options& options);
int roofline(const Options& options);
int advise(const Options& options);
int list_cache(const Options& options);
int clear_cache(const Options& options);

}  // namespace kbay::cli

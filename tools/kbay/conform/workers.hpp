// The child processes that run the kit's cases. This process loads no plugin.
#pragma once

#include "child.hpp"
#include "conform/kit.hpp"

namespace kbay::conform {

class Workers {
 public:
  struct Task {
    cli::Json request;  ///< the index of an item, or a result of `request_for`
    std::function<void(const Verdict&, bool hung)> done;
  };

  Workers(Request request, unsigned count, double timeout);

  /// The kit's items and what is known of the target; or why it does not load, as a verdict.
  cli::Json survey();
  static Verdict verdict_in(const cli::Json& reply);
  static cli::Json request_for(const DrawnCase& drawn, bool limits_size);
  static DrawnCase case_in(const cli::Json& request);

  /// Runs tasks until `next` has none and all have finished. A task's `done` callback may create
  /// more.
  void run(const std::function<std::optional<Task>()>& next);
  Verdict run_one(const cli::Json& request);
  /// Tells the children to exit. Returns a description if one did not exit cleanly, or else "".
  std::string shut_down();

 private:
  struct Worker {
    std::unique_ptr<cli::Child> child{};
    std::optional<Task> task{};
  };

  void ask(Worker& worker, const cli::Json& request);

  Request request_;
  double timeout_;
  std::vector<Worker> workers_;
};

}  // namespace kbay::conform

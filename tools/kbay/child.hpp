// Runs work in a child process, so that a crash or a hang becomes an ordinary failure.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>

#include "print.hpp"

namespace kbay::cli {

/// This forks, so the calling process must be single-threaded and must not have opened a device.
class Child {
 public:
  using Server = std::function<Json(const Json&)>;

  /// In the child, `serve` answers each request. It is destroyed there before the child exits.
  explicit Child(Server serve);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  void ask(const Json& request, double seconds);
  /// Tells the child to exit. Its reply is then an empty object, or describes how exiting failed.
  void shut_down(double seconds);

  /// Waits until one of the children replies, and returns its index and the reply. After a crash or
  /// a hang the reply is {"died": cause, "hung": bool}, and the child cannot be used again.
  static std::pair<std::size_t, Json> next_reply(const std::vector<Child*>& asked);
  Json reply() { return next_reply({this}).second; }

  /// Called in a child: exits with `cause` as its reply.
  [[noreturn]] static void die(const std::string& cause);

 private:
  using Clock = std::chrono::steady_clock;

  void allow(double seconds);
  std::optional<Json> receive();
  Json reap(bool hung);

  pid_t process_ = -1;
  int socket_ = -1;
  std::string received_;
  double seconds_ = 0;
  Clock::time_point deadline_;
  bool is_dismissed_ = false;
};

}  // namespace kbay::cli

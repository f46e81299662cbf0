#include "child.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <numeric>
#include <thread>
#include <utility>

#include "base/message.hpp"

namespace kbay::cli {
namespace {

using detail::cat;

[[noreturn]] void fail_in(const char* call) {
  throw std::system_error(errno, std::generic_category(), call);
}

void send_line(int socket, const Json& message) {
  const std::string line = message.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;  // the next read finds out why
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

int socket_to_parent = -1;

[[noreturn]] void be_child(int socket, Child::Server serve) try {
  socket_to_parent = socket;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGINT, SIG_DFL);
  const rlimit none{0, 0};
  setrlimit(RLIMIT_CORE, &none);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // keep a plugin's prints out of the report
  std::FILE* const requests = fdopen(socket, "r");
  char* line = nullptr;
  for (std::size_t room = 0; getline(&line, &room, requests) > 0;) {
    try {
      send_line(socket, serve(Json::parse(line)));
    } catch (const std::exception& error) {
      send_line(socket, {{"error", error.what()}});
    }
  }
  std::free(line);
  serve = {};
  std::exit(0);
} catch (...) {
  _exit(1);  // never unwind into the code inherited from the parent
}

}  // namespace

Child::Child(Server serve) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) fail_in("socketpair");
  std::fflush(nullptr);
  process_ = fork();
  if (process_ < 0) fail_in("fork");
  close(ends[process_ == 0 ? 0 : 1]);
  if (process_ == 0) be_child(ends[1], std::move(serve));
  socket_ = ends[0];
}

Child::~Child() {
  if (process_ > 0) {
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
  }
  close(socket_);
}

void Child::die(const std::string& cause) {
  static std::atomic_flag has_replied;  // several threads may crash at once
  while (has_replied.test_and_set()) pause();
  send_line(socket_to_parent, {{"died", cause}, {"hung", false}});
  _exit(1);
}

void Child::allow(double seconds) {
  seconds_ = seconds;
  deadline_ = Clock::now() +
              std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

void Child::ask(const Json& request, double seconds) {
  allow(seconds);
  send_line(socket_, request);
}

void Child::shut_down(double seconds) {
  allow(seconds);
  is_dismissed_ = true;
  shutdown(socket_, SHUT_WR);
}

Json Child::reap(bool hung) {
  int status = 0;
  while (!hung && waitpid(process_, &status, WNOHANG) == 0) {
    hung = Clock::now() > deadline_;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (hung)
    return {{"died", cat("it hung: nothing came back in ", seconds_, " s")}, {"hung", true}};
  process_ = -1;
  if (is_dismissed_ && status == 0) return Json::object();
  return {{"died", WIFSIGNALED(status)
                       ? cat("it crashed: ", strsignal(WTERMSIG(status)))
                       : cat("it ended the process, with status ", WEXITSTATUS(status))},
          {"hung", false}};
}

std::optional<Json> Child::receive() {
  char block[1 << 16];
  const ssize_t count = read(socket_, block, sizeof block);
  if (count <= 0) return reap(false);
  received_.append(block, count);
  if (received_.back() != '\n') return std::nullopt;
  return Json::parse(std::exchange(received_, {}));
}

std::pair<std::size_t, Json> Child::next_reply(const std::vector<Child*>& asked) {
  for (;;) {
    std::vector<pollfd> watched;
    for (const Child* child : asked) watched.push_back({child->socket_, POLLIN, 0});
    constexpr int kMilliseconds = 50;
    if (poll(watched.data(), watched.size(), kMilliseconds) < 0 && errno != EINTR) fail_in("poll");
    std::vector<std::size_t> order(asked.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::size_t i) { return asked[i]->deadline_; });
    for (const std::size_t i : order) {
      if (watched[i].revents == 0 && Clock::now() > asked[i]->deadline_)
        return {i, asked[i]->reap(true)};
      if (watched[i].revents == 0) continue;
      if (std::optional<Json> reply = asked[i]->receive()) return {i, std::move(*reply)};
    }
  }
}

}  // namespace kbay::cli

// kbay explore --serve. Each request runs in its own process, which the server can always kill.
#include <httplib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/message.hpp"
#include "explore/exploration.hpp"
#include "workload.hpp"

namespace kbay::cli {
namespace {

using detail::cat;
using Clock = std::chrono::steady_clock;

constexpr const char* kLoopback = "127.0.0.1";
constexpr std::size_t kMostRequestBytes = 64 << 10;
constexpr rlim_t kMostMemory = rlim_t{4} << 30;

/// `kbay explore --stream`, with its children.
class Worker {
 public:
  Worker(std::vector<std::string> arguments, const Json& request) {
    std::vector<char*> pointers;
    for (std::string& argument : arguments) pointers.push_back(argument.data());
    pointers.push_back(nullptr);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) process_ = fork();
    if (process_ < 0)
      throw std::system_error(errno, std::generic_category(), "cannot start a process");
    if (process_ == 0) {
      const rlimit memory{kMostMemory, kMostMemory};
      setrlimit(RLIMIT_DATA, &memory);
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      dup2(ends[1], STDIN_FILENO);
      dup2(ends[1], STDOUT_FILENO);
      close_range(STDERR_FILENO + 1, ~0U, 0);
      execv("/proc/self/exe", pointers.data());
      _exit(1);
    }
    close(ends[1]);
    socket_ = ends[0];
    const std::string text = request.dump();
    send(socket_, text.data(), text.size(), MSG_NOSIGNAL);
    shutdown(socket_, SHUT_WR);
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    kill(process_, SIGKILL);  // its children die with it
    waitpid(process_, nullptr, 0);
    close(socket_);
  }

  /// The latest complete line that arrives within 50 ms, or "" if none does. Returns nullopt at
  /// EOF.
  std::optional<std::string> newest_line() {
    pollfd watched{socket_, POLLIN, 0};
    if (poll(&watched, 1, 50) <= 0) return "";
    std::vector<char> block(1 << 18);
    const ssize_t count = read(socket_, block.data(), block.size());
    if (count <= 0) return std::nullopt;
    received_.append(block.data(), count);
    const std::size_t end = received_.rfind('\n') + 1;
    const std::size_t start = end < 2 ? 0 : received_.rfind('\n', end - 2) + 1;
    std::string line = received_.substr(start, end - start);
    received_.erase(0, end);
    return line;
  }

 private:
  pid_t process_ = -1;
  int socket_ = -1;
  std::string received_;
};

std::string new_token() {
  std::random_device random;
  std::string token;
  for (int i = 0; i < 32; ++i) token += "0123456789abcdef"[random() % 16];
  return token;
}

class Server {
 public:
  explicit Server(const Options& options)
      : options_(options), first_graph_(graph_text(options.graph, options)) {
    http_.set_payload_max_length(kMostRequestBytes);
    // Without SO_REUSEPORT, so that a port that is taken is an error.
    http_.set_socket_options(
        [](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
    http_.set_default_headers(
        {{"Content-Security-Policy",
          "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src "
          "data:; connect-src 'self'; frame-ancestors 'none'"},
         {"Referrer-Policy", "same-origin"},
         {"Cache-Control", "no-store"},
         {"X-Content-Type-Options", "nosniff"}});
    http_.set_pre_routing_handler(
        [this](const httplib::Request& request, httplib::Response& response) {
          const char* const refusal = refusal_of(request);
          if (refusal == nullptr) return httplib::Server::HandlerResponse::Unhandled;
          refuse(response, 403, refusal);
          return httplib::Server::HandlerResponse::Handled;
        });
    http_.Get("/", [this](const httplib::Request&, httplib::Response& response) {
      response.set_content(page_with({{"graph", first_graph_}, {"arch", options_.arch}}),
                           "text/html; charset=utf-8");
    });
    http_.Post("/explore", [this](const httplib::Request& request, httplib::Response& response) {
      accept(request, response);
    });
  }

  int run() {
    port_ = options_.port == 0
                ? http_.bind_to_any_port(kLoopback)
                : (http_.bind_to_port(kLoopback, options_.port) ? options_.port : -1);
    if (port_ < 0)
      throw Error(ErrorCode::unavailable,
                  cat("cannot listen on port ", options_.port, ": ", std::strerror(errno)));
    std::printf("http://%s:%d/?token=%s\n", kLoopback, port_, token_.c_str());
    std::fflush(stdout);
    return http_.listen_after_bind() ? 0 : 1;
  }

 private:
  static void refuse(httplib::Response& response, int status, const char* reason) {
    response.status = status;
    response.set_content(reason, "text/plain");
  }

  [[nodiscard]] const char* refusal_of(const httplib::Request& request) const {
    const std::string host = request.get_header_value("Host");
    if (host != cat(kLoopback, ":", port_) && host != cat("localhost:", port_))
      return "This server answers only at its own address.";
    if (request.has_header("Origin") && request.get_header_value("Origin") != "http://" + host)
      return "This server answers only its own page.";
    const std::string given = request.get_param_value("token");
    int difference = given.size() == token_.size() ? 0 : 1;
    for (std::size_t i = 0; i < std::min(given.size(), token_.size()); ++i)
      difference |= given[i] ^ token_[i];
    return difference == 0 ? nullptr : "Open the address that kbay printed, with its token.";
  }

  void accept(const httplib::Request& request, httplib::Response& response) {
    // Limit the nesting, since copying a deep document would overflow the stack.
    const auto is_shallow = [](int depth, Json::parse_event_t, const Json&) { return depth < 2; };
    const Json asked = Json::parse(request.body, is_shallow, false);
    if (!asked.is_object() || !asked.value("graph", Json()).is_string() ||
        !asked.value("arch", Json("")).is_string())
      return refuse(response, 400,
                    "The body has to be JSON with the text of `graph`, and perhaps `arch`.");
    const Json job{{"graph", asked["graph"]}, {"arch", asked.value("arch", "")}};
    response.set_chunked_content_provider("application/x-ndjson",
                                          [this, job](std::size_t, httplib::DataSink& sink) {
                                            relay(job, sink);
                                            sink.done();
                                            return true;
                                          });
  }

  [[nodiscard]] std::vector<std::string> arguments() const {
    std::vector<std::string> all{"kbay"};
    all.insert(all.end(), options_.command_line.begin(), options_.command_line.end());
    all.emplace_back("--stream");
    return all;
  }

  void relay(Json job, httplib::DataSink& sink) {
    const std::scoped_lock lock(one_at_a_time_);  // concurrent jobs would disturb the timings
    job["limits"] = limits_;
    Worker worker(arguments(), job);
    const auto deadline = Clock::now() + std::chrono::duration<double>(options_.timeout);
    Json report{{"done", false}, {"backends", Json::array()}};
    while (Clock::now() < deadline) {
      const std::optional<std::string> line = worker.newest_line();
      if (!line) break;
      if (!sink.is_writable() || (!line->empty() && !sink.write(line->data(), line->size())))
        return;
      if (line->empty()) continue;
      remember_limits(report = Json::parse(*line));
    }
    if (report["done"]) return;
    const std::string cause = Clock::now() < deadline
                                  ? "the work ended early, perhaps at the limit of 4 GiB"
                                  : cat("the work is past the limit of ", options_.timeout, " s");
    report.update({{"done", true}, {"error", {{"message", cause}, {"line", 0}, {"column", 0}}}});
    const std::string last = report.dump() + "\n";
    sink.write(last.data(), last.size());
  }

  void remember_limits(const Json& report) {
    for (const Json& pane : report["backends"]) {
      const Json known = pane.value("limits", Json::object());
      for (const auto& [dtype, limits] : known.items())
        limits_[cat(pane["name"].get<std::string>(), " ", dtype)] = limits;
    }
  }

  const Options& options_;
  const std::string first_graph_;
  const std::string token_ = new_token();
  int port_ = 0;
  httplib::Server http_;
  std::mutex one_at_a_time_;
  Json limits_ = Json::object();
};

}  // namespace

int serve(const Options& options) { return Server(options).run(); }

}  // namespace kbay::cli

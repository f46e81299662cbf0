// kbay explore --serve. Each request runs in its own process, which the server can always kill.
#include <httplib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/message.hpp"
#include "explore/exploration.hpp"
#include "program.hpp"
#include "texts.hpp"
#include "workload.hpp"

namespace kbay::cli {
namespace {

using detail::cat;

constexpr const char* kLoopback = "127.0.0.1";
constexpr std::size_t kMostRequestBytes = 4 << 20;
#if defined(__x86_64__)
constexpr std::array kInstructionSets{"baseline", "avx2", "avx512"};
#else
constexpr std::array kInstructionSets{"neon"};
#endif
constexpr rlim_t kMostMemory = rlim_t{4} << 30;

/// `kbay explore --stream`, with its children.
class Worker {
 public:
  Worker(std::vector<std::string> arguments, const Json& request) {
    std::vector<char*> pointers;
    for (std::string& argument : arguments) pointers.push_back(argument.data());
    pointers.push_back(nullptr);
    std::string own_folder = "TMPDIR=" + folder_.path.string();
    std::vector<char*> variables{own_folder.data()};
    for (char** variable = environ; *variable != nullptr; ++variable) {
      if (!std::string_view(*variable).starts_with("TMPDIR=")) variables.push_back(*variable);
    }
    variables.push_back(nullptr);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) process_ = fork();
    if (process_ < 0)
      throw std::system_error(errno, std::generic_category(), "cannot start a process");
    if (process_ == 0) {
      const rlimit memory{kMostMemory, kMostMemory};
      setrlimit(RLIMIT_DATA, &memory);
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      setpgid(0, 0);
      dup2(ends[1], STDIN_FILENO);
      dup2(ends[1], STDOUT_FILENO);
      close_range(STDERR_FILENO + 1, ~0U, 0);
      execve("/proc/self/exe", pointers.data(), variables.data());
      _exit(1);
    }
    close(ends[1]);
    socket_ = ends[0];
    const std::string text = request.dump(-1, ' ', false, Json::error_handler_t::replace);
    send(socket_, text.data(), text.size(), MSG_NOSIGNAL);
    shutdown(socket_, SHUT_WR);
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    kill(process_, SIGKILL);
    kill(-process_, SIGKILL);  // its children, and any compiler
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
    if (std::ranges::count(std::span(block).first(count), '\n') == 0) return "";
    const std::size_t end = received_.rfind('\n') + 1;
    const std::size_t start = end < 2 ? 0 : received_.rfind('\n', end - 2) + 1;
    std::string line = received_.substr(start, end - start);
    received_.erase(0, end);
    return line;
  }

 private:
  TemporaryFolder folder_;  // removed here, since a killed worker cannot clean up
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

Json example_kernels() {
  return {{"naive", texts::matmul_1_naive},
          {"loop order", texts::matmul_2_loop_order},
          {"register tiles", texts::matmul_3_register_tiles},
          {"packing", texts::matmul_4_packing},
          {"in CUDA", texts::matmul_naive}};
}

/// Copies the known keys of a request. Throws if one has the wrong type or is out of range.
Json job_from(const Json& asked, bool has_kernel) {
  constexpr std::size_t kMostVariants = 2;
  const auto require = [](bool holds) {
    if (!holds) throw std::invalid_argument("request");
  };
  const auto copy_threads = [&](const Json& from, Json& to) {
    if (!from.contains("threads")) return;
    require(from["threads"].is_number_integer() && from["threads"] >= 1 && from["threads"] <= 1024);
    to["threads"] = from["threads"];
  };
  Json job{{"graph", asked.at("graph").get<std::string>()},
           {"arch", asked.value("arch", "")},
           {"variants", Json::array()}};
  if (asked.contains("sizes")) job["sizes"] = asked["sizes"].get<std::string>();
  if (has_kernel) {
    job.update({{"kernel", asked.at("kernel").get<std::string>()},
                {"language", asked.value("language", "c")},
                {"flags", asked.value("flags", "")}});
    require(job["language"] == "c" || job["language"] == "cpp" || job["language"] == "cu");
    copy_threads(asked, job);
  }
  for (const Json& variant : asked.value("variants", Json::array())) {
    const Json& given = variant.at("settings");
    Json settings = Json::object();
    copy_threads(given, settings);
    if (given.contains("isa")) settings["isa"] = given["isa"].get<std::string>();
    if (given.contains("tune")) settings["tune"] = given["tune"].get<bool>();
    job["variants"].push_back(
        {{"name", variant.at("name").get<std::string>()}, {"settings", settings}});
    require(job["variants"].size() <= kMostVariants);
  }
  return job;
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
      response.set_content(
          page_with({{"graph", first_graph_},
                     {"sizes", sizes_text(options_)},
                     {"arch", options_.arch},
                     {"isas", kInstructionSets},
                     {"kernels", options_.allows_kernels ? example_kernels() : Json()}}),
          "text/html; charset=utf-8");
    });
    for (const bool has_kernel : {false, true}) {
      http_.Post(has_kernel ? "/try" : "/explore",
                 [this, has_kernel](const httplib::Request& request, httplib::Response& response) {
                   accept(request, response, has_kernel);
                 });
    }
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
    return difference == 0 ? nullptr
                           : "Open the address that kbay printed, with its token. To see a shared "
                             "link, paste it there under Open.";
  }

  void accept(const httplib::Request& request, httplib::Response& response, bool has_kernel) {
    if (has_kernel && !options_.allows_kernels)
      return refuse(response, 403,
                    "Kernels run only if the server was started with --allow-kernels.");
    Json job;
    try {
      // Limit the nesting, since copying a deep document would overflow the stack.
      const auto is_shallow = [](int depth, Json::parse_event_t, const Json&) { return depth < 5; };
      job = job_from(Json::parse(request.body, is_shallow), has_kernel);
    } catch (const std::exception&) {
      return refuse(response, 400,
                    "The body has to be JSON with the text of `graph`, and the keys that "
                    "docs/explore.md lists.");
    }
    job["is_model"] = has_ending(options_.graph, ".onnx") && job["graph"] == first_graph_;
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
    job["roofs"] = roofs_;
    Worker worker(arguments(), job);
    const auto deadline = Clock::now() + std::chrono::duration<double>(options_.timeout);
    Json report{{"done", false}};
    while (Clock::now() < deadline) {
      const std::optional<std::string> line = worker.newest_line();
      if (!line) break;
      if (!sink.is_writable() || (!line->empty() && !sink.write(line->data(), line->size())))
        return;
      if (line->empty()) continue;
      report = Json::parse(*line);
      roofs_ = report["roofs"];
    }
    if (report["done"]) return;
    const std::string cause = Clock::now() < deadline
                                  ? "the work ended early, perhaps at the limit of 4 GiB"
                                  : cat("the work is past the limit of ", options_.timeout, " s");
    // The results so far are kept.
    const Json failure = report_of_failure(job, cause);
    for (const auto& [key, value] : failure.items()) {
      if (!report.contains(key) || !(value.is_array() || key == "code" || key == "messages"))
        report[key] = value;
    }
    const std::string last = report.dump() + "\n";
    sink.write(last.data(), last.size());
  }

  const Options& options_;
  const std::string first_graph_;
  const std::string token_ = new_token();
  int port_ = 0;
  httplib::Server http_;
  std::mutex one_at_a_time_;
  Json roofs_ = Json::object();
};

}  // namespace

int serve(const Options& options) { return Server(options).run(); }

}  // namespace kbay::cli

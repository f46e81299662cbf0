#include "conform/workers.hpp"

#include <csignal>
#include <utility>

#include "conform/guard_pages.hpp"

namespace kbay::conform {
namespace {

using cli::Child;
using cli::Json;

// The handler is not async-signal-safe. That is acceptable because the fault is in a kernel, not
// inside the allocator or under a lock that the handler needs.
void explain_faults() {
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO | SA_RESETHAND;
  action.sa_sigaction = [](int signal, siginfo_t* fault, void*) {
    const std::string cause =
        fault->si_code == SEGV_ACCERR ? GuardedPages::describe_fault(fault->si_addr) : "";
    cause.empty() ? void(raise(signal)) : Child::die(cause);
  };
  sigaction(SIGSEGV, &action, nullptr);
}

Json survey_of(const Kit& kit) {
  const Coverage coverage = kit.subject.coverage.value_or(Coverage());
  Json survey{{"backend", kit.subject.backend.name()},
              {"is_device", kit.subject.coverage.has_value()},
              {"declined_types", coverage.declined_types},
              {"missing", coverage.missing}};
  for (const Item& item : kit.items) {
    Json& entry = survey["items"].emplace_back(
        Json{{"id", item.id}, {"title", item.title}, {"computes", item.computes}});
    if (item.resizable) entry["resizable"] = Workers::request_for(*item.resizable, false);
  }
  return survey;
}

Child::Server server_of(const Request& request) {
  return [request, kit = std::shared_ptr<Kit>()](const Json& asked) mutable -> Json {
    if (!kit) {
      explain_faults();
      kit = std::make_shared<Kit>(request);
    }
    if (asked.is_null()) return survey_of(*kit);
    const Verdict verdict =
        asked.is_object() ? examine(kit->subject, Workers::case_in(asked), asked["limits_size"])
                          : kit->items.at(asked).run();
    return {{"status", verdict.status}, {"reason", verdict.reason}, {"cells", verdict.cells}};
  };
}

}  // namespace

Workers::Workers(Request request, unsigned count, double timeout)
    : request_(std::move(request)), timeout_(timeout), workers_(count) {}

Json Workers::request_for(const DrawnCase& drawn, bool limits_size) {
  return {{"graph", drawn.graph},
          {"layout", drawn.layout},
          {"planted", drawn.planted},
          {"seed", drawn.seed},
          {"limits_size", limits_size}};
}

DrawnCase Workers::case_in(const Json& request) {
  return {request["graph"], request["layout"], request["planted"], request["seed"]};
}

Verdict Workers::verdict_in(const Json& reply) {
  if (!reply.contains("status"))
    return {Verdict::Status::failed, reply.value("died", reply.value("error", ""))};
  return {reply["status"], reply["reason"], reply["cells"]};
}

void Workers::ask(Worker& worker, const Json& request) {
  if (!worker.child) worker.child = std::make_unique<Child>(server_of(request_));
  worker.child->ask(request, timeout_);
}

Json Workers::survey() {
  ask(workers_[0], nullptr);
  return workers_[0].child->reply();
}

void Workers::run(const std::function<std::optional<Task>()>& next) {
  for (;;) {
    std::vector<Worker*> busy;
    std::vector<Child*> asked;
    for (Worker& worker : workers_) {
      if (!worker.task) {
        worker.task = next();
        if (!worker.task) continue;
        ask(worker, worker.task->request);
      }
      busy.push_back(&worker);
      asked.push_back(worker.child.get());
    }
    if (busy.empty()) return;
    const auto [place, reply] = Child::next_reply(asked);
    Worker& worker = *busy[place];
    const Verdict verdict = verdict_in(reply);
    if (verdict.status == Verdict::Status::failed)
      worker.child.reset();  // its memory may be corrupted
    std::exchange(worker.task, {})->done(verdict, reply.value("hung", false));
  }
}

Verdict Workers::run_one(const Json& request) {
  Verdict found;
  std::optional<Task> task = Task{request, [&](const Verdict& verdict, bool) { found = verdict; }};
  run([&] { return std::exchange(task, {}); });
  return found;
}

std::string Workers::shut_down() {
  for (const Worker& worker : workers_) {
    if (!worker.child) continue;
    worker.child->shut_down(timeout_);
    if (const Json reply = worker.child->reply(); reply.contains("died")) return reply["died"];
  }
  return "";
}

}  // namespace kbay::conform

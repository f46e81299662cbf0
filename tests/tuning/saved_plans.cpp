#include <fstream>
#include <sstream>

#include "parity/harness.hpp"
#include "tuning/fixture.hpp"

namespace test {
namespace {

struct Saved : ScriptedDevice {
  Saved() {
    script.engines = {
        {.name = "slow", .seconds = 3},
        {.name = "fast", .estimate = 1, .knobs = "tile=8", .notes = KBAY_NOTE_NONDETERMINISTIC}};
    tune("x: f32[2]; y = abs(x - 3)").save(path);
    clear_cache(folder.path("cache"));
    script.runs.clear();
  }

  /// Checks that the plan fell back to the cost estimates, and reports why.
  void check_replanned(const Plan& plan, const char* reason) const {
    CHECK(engines_of(plan) == Names(2, "arena/slow"));
    CHECK_MESSAGE(plan.origin().replanned.find(reason) != std::string::npos,
                  plan.origin().replanned);
    CHECK(logged->said("is replanned from its graph"));
    CHECK(values(run(plan, {floats({1, 7})})[0]) == Floats{2, 4});
  }

  std::string path = folder.path("plan.json");
};

TEST_CASE_FIXTURE(Saved, "a saved plan loads its tuned choices without autotuning") {
  const Plan plan = open().load_plan(path);
  CHECK(script.runs.empty());
  CHECK(engines_of(plan) == Names(2, "arena/fast"));
  CHECK(plan.origin().replanned + *logged->text == "");
  CHECK(values(run(plan, {floats({1, 7})})[0]) == Floats{2, 4});
  plan.save(path);
  CHECK(engines_of(open().load_plan(path)) == Names(2, "arena/fast"));
}

TEST_CASE_FIXTURE(Saved, "a saved plan that is no longer valid is replanned, with the reason") {
  check_replanned(
      open(
          {.errata =
               R"({"version": 1, "rules": [{"operation": "sub", "engine": "arena/fast"}, {"operation": "abs", "engine": "arena/fast"}]})"})
          .load_plan(path),
      "blocked by rule 1");
  check_replanned(open().load_plan(path, {.deterministic = true}), "it is not deterministic");
  check_replanned(open({.threads = 7}).load_plan(path), "threads");
  script.engines[1].fault = Fault::fails_to_build;
  check_replanned(open().load_plan(path), "it cannot be built");
  script.engines[1] = {.name = "fast", .estimate = 1};
  check_replanned(open().load_plan(path), "makes no such offer");
  script.libraries = "cudnn=92000";
  check_replanned(open().load_plan(path),
                  "'1.4.2 with cudnn=91900', and this is '1.4.2 with cudnn=92000'");
  CHECK(engines_of(open().load_plan(path, {.tune = true})) == Names(2, "arena/fast"));

  const Plan elsewhere = logged->runtime.backend("cpu").load_plan(path);
  CHECK(elsewhere.origin().replanned.starts_with("it was made for"));
  CHECK(values(run(elsewhere, {floats({1, 7})})[0]) == Floats{2, 4});
}

TEST_CASE_FIXTURE(Saved, "a saved plan whose engine has no plugin in its name is replanned") {
  std::ostringstream read;
  read << std::ifstream(path).rdbuf();
  std::string text = read.str();
  for (int step = 0; step < 2; ++step) text.replace(text.find("arena/fast"), 10, "fast");
  std::ofstream(path) << text;
  check_replanned(open().load_plan(path), "makes no such offer");
}

TEST_CASE("every parity case's plan survives saving and loading") {
  const TemporaryFolder folder;
  std::atomic<int> files = 0;
  for_each_case([&](const Case& row) {
    if (row.data == Data::special) return;
    const Backend backend = row.graph.size() % 2 == 0 ? cpu() : sim();  // sim decomposes
    const Plan plan = backend.plan(Graph::parse(row.graph));
    const std::string path = folder.path(std::to_string(++files));
    plan.save(path);
    const Plan loaded = backend.load_plan(path);
    CHECK_MESSAGE(loaded.origin().replanned == "", row.graph);
    CHECK(engines_of(loaded) == engines_of(plan));
    CHECK(loaded.workspace_bytes() == plan.workspace_bytes());
  });
}

TEST_CASE("the logged command reproduces the same step") {
  for_each_case([&](const Case& row) {
    if (row.data == Data::special) return;
    const Logged logged({.threads = 1, .log_level = LogLevel::info});
    const Backend backend = logged.runtime.backend("cpu");
    const std::vector<StepInfo> steps = backend.plan(Graph::parse(row.graph)).steps();
    std::istringstream lines(*logged.text);
    for (const StepInfo& step : steps) {
      std::string line;
      while (std::getline(lines, line) && line.starts_with("the pass ")) {
      }
      const std::size_t start = line.find('\'') + 1;
      const std::vector<StepInfo> again =
          backend
              .plan(Graph::parse(line.substr(start, line.size() - start - 1)),
                    {.engines = {step.engine}})
              .steps();
      CHECK_MESSAGE(again[0].ops == step.ops, line);
    }
  });
}

}  // namespace
}  // namespace test

// Filters, the fallback list, errata and the log.
#include "tuning/fixture.hpp"

namespace test {
namespace {

constexpr const char* kProduct = "a: f32[2,3,4,5]; b: f32[5,6]; y = a @ b";

std::string rules(const std::string& text) { return R"({"version": 1, "rules": [)" + text + "]}"; }

struct Pair : ScriptedDevice {
  Pair() {
    script.engines = {{.name = "first", .knobs = "tile=8,k24=19"},
                      {.name = "second", .estimate = 1}};
  }

  std::string choice(const PlanOptions& options) {
    return engines_of(open().plan(Graph::parse(kProduct), options))[0];
  }

  bool blocks(const std::string& conditions) {
    const std::string rule =
        R"({"operation": "matmul", "engine": "arena/first", )" + conditions + "}";
    return engines_of(open({.errata = rules(rule)}).plan(Graph::parse(kProduct)))[0] ==
           "arena/second";
  }
};

TEST_CASE_FIXTURE(Pair, "each filter excludes the offers that violate it") {
  script.engines[0].workspace_bytes = 1000;
  script.engines[0].notes = KBAY_NOTE_NONDETERMINISTIC | KBAY_NOTE_INEXACT_SPECIALS;
  CHECK(choice({.max_workspace_bytes = 1000}) == "arena/first");
  CHECK(choice({.exclude = {"arena/first:tile=9", "arena/firs", "aren"}}) == "arena/first");
  CHECK(choice({.deterministic = true}) == "arena/second");
  CHECK(choice({.max_workspace_bytes = 999}) == "arena/second");
  CHECK(choice({.exclude = {"arena/first"}}) == "arena/second");
  CHECK(choice({.exclude = {"arena:tile=8"}}) == "arena/second");
  CHECK(choice({.accept = [](const StepInfo& step) { return step.exact_specials; }}) ==
        "arena/second");
  CHECK_FAILS(choice({.exclude = {"arena"}}), "arena: it is excluded");
  CHECK_FAILS(choice({.engines = {"arena/first"}, .max_workspace_bytes = 0}),
              "1000 bytes of workspace, which is over the ceiling");
  CHECK_THROWS_AS(
      choice({.accept = [](const StepInfo&) -> bool { throw std::logic_error("mine"); }}),
      std::logic_error);
}

TEST_CASE_FIXTURE(
    Pair, "a failed build falls back to the next offer, and the final error lists every reason") {
  script.engines[0].fault = Fault::fails_to_build;
  CHECK(choice({}) == "arena/second");
  script.engines[1].only_op = "exp";
  CHECK_FAILS(choice({}), "arena/first: it cannot be built");
  CHECK_FAILS(choice({}), "arena/second: it runs only exp");
}

TEST_CASE("errata that block one op in an engine leave it the rest of the fusion") {
  const Logged logged({.errata = rules(R"({"operation": "tanh", "engine": "cpu/gemm"})")});
  CHECK(engines_of(logged.runtime.backend("cpu").plan(
            Graph::parse("a: f64[9,9]; y = tanh(a @ a)"))) == Names{"cpu/gemm", "cpu/pointwise"});
}

TEST_CASE("a named engine runs its op, even if another engine could fuse it") {
  const Graph graph = Graph::parse("a: f32[40,40]; y = relu(a @ a + 1)");
  CHECK(engines_of(cpu().plan(graph, {.engines = {"cpu/pointwise"}})) ==
        Names{"cpu/gemm", "cpu/pointwise"});
  const auto lean = [](const StepInfo& step) { return step.workspace_bytes == 0; };
  for (const StepInfo& step : cpu().plan(graph, {.accept = lean}).steps()) CHECK(lean(step));
}

TEST_CASE_FIXTURE(Pair, "an exclusion or rule that can never match gives a warning") {
  choice({.exclude = {"first"}});
  CHECK(logged->said("excluding 'first' does nothing"));
  CHECK(!blocks(R"("operation": "Matmul")"));
  CHECK(logged->said("there is no op 'Matmul'"));
}

TEST_CASE_FIXTURE(Pair, "an errata rule blocks only if all its conditions hold") {
  for (const char* conditions :
       {R"("rule_id": "x")", R"("knob": ["tile=8", "_k24=19"])", R"("knob": "k24")",
        R"("knob": "tile=8,k24=19")", R"("arch": "sm_90")", R"("arch": ["sm_86", 900])",
        R"("arch": 90)", R"("input_shape": [2, -1, 4, 5])",
        R"("input_shape": [2, 4, 5, 3], "shape_format": "NHWC")", R"("filter_shape": [5, 6])",
        R"("filter_shape": [2, 3, -1, 6])",
        R"("cudnn_version_start": 91900, "cudnn_version_end": -1)", R"("cudnn_version_end": 91901)",
        R"("version_start": "1.4.2", "version_end": "1.10")",
        R"("version_start": 1, "version_end": -1)"}) {
    CHECK_MESSAGE(blocks(conditions), std::string(conditions));
  }
  for (const char* conditions :
       {R"("knob": ["tile=8", "k24=1"])", R"("arch": "sm_86")", R"("arch": [9])",
        R"("input_shape": [-1, 3, 4, 6])", R"("input_shape": [9, 3, 4, -1])",
        R"("input_shape": [4, 5])", R"("input_shape": [2, 3, 4, 5], "shape_format": "NHWC")",
        R"("filter_shape": [6, 5])", R"("cudnn_version_start": 91901)",
        R"("cudnn_version_end": 91900)", R"("version_start": "1.5")", R"("version_end": "1.4.2.0")",
        R"("operation": "relu")", R"("engine": 0)"}) {
    CHECK_MESSAGE(!blocks(conditions), std::string(conditions));
  }
}

TEST_CASE_FIXTURE(Pair, "errata from files, the environment and plugins are combined") {
  script.engines.push_back({.name = "disowned"});
  const auto rule = [](const std::string& engine) {
    return rules(R"({"rule_id": "mine", "operation": "exp", "engine": ")" + engine + "\"}");
  };
  const ScopedVariable variable(
      "KBAY_ERRATA_FILE", folder.write("a.json", "\xEF\xBB\xBF" + rule("arena/first") + "\r\n"));
  const Backend backend = open({.errata_files = {folder.write("b.json", rule("arena/second"))}});
  CHECK(engines_of(backend.plan(Graph::parse("x: f32[3]; y = exp(x)"))) == Names{"arena/disowned"});
  CHECK_FAILS(backend.plan(Graph::parse("x: f32[3]; y = exp(x)"), {.engines = {"arena/first"}}),
              "blocked by rule 1 ('mine') of '");
  CHECK_FAILS(backend.plan(Graph::parse(kRelu), {.engines = {"arena/disowned"}}),
              "('own') of the plugin arena");
}

TEST_CASE_FIXTURE(Pair, "malformed errata are an error that names the rule") {
  const std::string fine = R"({"operation": "exp", "engine": "a"}, )";
  const std::pair<std::string, const char*> cases[] = {
      {R"({"rule_id": "b", "operation": "exp"})", "rule 2 ('b'): it has no 'engine'"},
      {R"({"engine": "a"})", "rule 2: it has no 'operation'"},
      {R"({"operation": "exp", "engine": 1.5})", "rule 2: 'engine' has to be"},
      {R"({"rule_id": 7, "operation": "exp", "engine": "a", "input_shape": [1, "2"]})",
       "rule 2 (7): 'input_shape' has to be"},
      {R"({"operation": "exp", "engine": "a", "shape_format": "HWCN"})", "rule 2: 'shape_format'"},
      {R"({"operation": "exp", "engine": "a", "version_end": 1.5})",
       "rule 2: 'version_end' has to be"},
      {R"({"operation": "exp", "engine": "a", "version_start": 3, "version_end": 2})", "is before"},
      {"[]", "rule 2: it is not an object"},
      {"{", "it is not JSON"},
      {std::string(100'000, '[') + std::string(100'000, ']'), "rule 2: it is not an object"},
      {std::string(17 << 20, ' '), "limit of 16 MiB"},
  };
  for (const auto& [rule, message] : cases)
    CHECK_FAILS(open({.errata_files = {folder.write("e.json", rules(fine + rule))}}), message);
  CHECK_FAILS(open({.errata = R"({"version": 2, "rules": []})"}),
              "'version' has to be the number 1");
  CHECK_FAILS(open({.errata = "[]"}), "'version' and a list 'rules'");
  CHECK_FAILS(open({.errata_files = {folder.path("absent.json")}}), "absent.json': No such file");
  CHECK(blocks(R"("input_shapes": [1])"));
  CHECK(logged->said("ignoring 'input_shapes'"));
}

TEST_CASE("the log is silent by default, and goes to a stream or a file") {
  const TemporaryFolder folder;
  const Graph graph = Graph::parse(kRelu);
  const Logged quiet({.cache_folder = ""});
  (void)quiet.runtime.backend("cpu").plan(graph, {.tune = true, .race_seconds = 0});
  CHECK(*quiet.text == "");

  std::ostringstream stream;
  (void)Runtime({.log_level = LogLevel::debug, .log = log_to(stream)}).backend("cpu").plan(graph);
  for (const char* part :
       {"cpu/pointwise: offers 1 op(s)", "cpu/gemm: it runs matmul",
        "kbay: info: cpu/pointwise takes", "--engine cpu/pointwise 'x0: f32[6,50]"})
    CHECK_MESSAGE(stream.str().find(part) != std::string::npos, std::string(part));
  (void)Runtime({.log_level = LogLevel::debug, .log = log_to(folder.path("log"))})
      .backend("cpu")
      .plan(graph);
  CHECK(std::filesystem::file_size(folder.path("log")) == stream.str().size());
}

}  // namespace
}  // namespace test

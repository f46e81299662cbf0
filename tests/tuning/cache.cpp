#include <fstream>

#include "tuning/fixture.hpp"

namespace test {
namespace {

namespace fs = std::filesystem;

struct ThreeEngines : ScriptedDevice {
  ThreeEngines() {
    script.engines = {{.name = "slow", .seconds = 3},
                      {.name = "middling", .seconds = 2, .estimate = 1},
                      {.name = "fast", .estimate = 2}};
  }

  CacheUse use(const std::string& text = kRelu, const PlanOptions& options = {}) {
    return tune(text, options).origin().cache;
  }
  [[nodiscard]] fs::path only_entry() const {
    return *fs::directory_iterator(folder.path("cache/kbay-races"));
  }
};

TEST_CASE_FIXTURE(ThreeEngines, "a second process reuses the cached autotuning result") {
  CHECK(use() == CacheUse::miss);
  script.runs.clear();
  const Plan again = tune("other_name: f32[6,50]\n\nz = relu(other_name)");
  CHECK(again.origin().cache == CacheUse::hit);
  CHECK(engines_of(again) == Names{"arena/fast"});
  CHECK(script.runs.empty());
}

TEST_CASE_FIXTURE(ThreeEngines, "identical layers are autotuned once, even with no disk cache") {
  std::string text = "x0: f32[4,4]; w: f32[4,4] align 256";
  for (int i = 0; i < 200; ++i)
    text += "; x" + std::to_string(i + 1) + " = x" + std::to_string(i) + " @ w";
  const Backend backend = open({.cache_folder = ""});
  CHECK(backend.plan(Graph::parse(text), {.tune = true}).origin().races <= 6);
  CHECK(backend.plan(Graph::parse(text), {.tune = true}).origin().cache == CacheUse::hit);
  CHECK(!fs::exists(folder.path("cache")));
}

TEST_CASE_FIXTURE(ThreeEngines, "the cache key covers everything that affects the winner") {
  for (const char* text :
       {kRelu, "x: f32[6,50]; y = abs(x)", "x: f32[6,51]; y = relu(x)",
        "x: f32[6,50] strides [1,6]; y = relu(x)", "x: f32[6,50] align 4; y = relu(x)",
        "x: const f32[6,50]; y = relu(x)", "x: f32[6,50]; y = relu(x); return y strides [1,6]",
        "x: i32[6,50]; y = relu(x)", "x: f32[6,50]; y = pow(x, 2)", "x: f32[6,50]; y = pow(x, 3)",
        "x: f32[6,6]; y = sum(x, axes=[0])", "x: f32[6,6]; y = sum(x, axes=[1])"}) {
    CHECK_MESSAGE(use(text) == CacheUse::miss, std::string(text));
  }
  CHECK(use(kRelu, {.allow_tf32 = true}) == CacheUse::miss);
  CHECK(use(kRelu, {.max_workspace_bytes = 5}) == CacheUse::miss);
  CHECK(open({.threads = 7}).plan(Graph::parse(kRelu), {.tune = true}).origin().cache ==
        CacheUse::miss);
  CHECK(use() == CacheUse::hit);
  script.libraries = "cudnn=92000";
  CHECK(use() == CacheUse::miss);
}

TEST_CASE("rebuilding a plugin invalidates its autotuning results") {
  const TemporaryFolder folder;
  fs::copy(plugin_path("good"), folder.path("plugins"));
  const auto use = [&] {
    const Runtime fresh(
        {.plugin_paths = {folder.path("plugins")}, .cache_folder = folder.path("cache")});
    return fresh.backend("cpu")
        .plan(Graph::parse("x: f32[9]; y = relu(x)"), {.tune = true, .race_seconds = 0})
        .origin()
        .cache;
  };
  CHECK(use() == CacheUse::miss);
  CHECK(use() == CacheUse::hit);
  fs::last_write_time(folder.path("plugins/kbay-cpu-good.so"),
                      fs::file_time_type::clock::now() + std::chrono::hours(1));
  CHECK(use() == CacheUse::miss);
}

TEST_CASE_FIXTURE(ThreeEngines,
                  "filters and errata apply to cached winners, but leave the cache as is") {
  CHECK(winner(kRelu, {.exclude = {"arena/fast"}}) == "arena/middling");
  CHECK(script.runs["fast"] == 0);
  CHECK(winner() == "arena/fast");

  const Backend wary = open(
      {.errata = R"({"version": 1, "rules": [{"operation": "relu", "engine": "arena/fast"}]})"});
  CHECK(engines_of(wary.plan(Graph::parse(kRelu), {.tune = true})) == Names{"arena/middling"});
  script.runs.clear();
  CHECK(winner(kRelu, {.accept = [](const StepInfo& step) {
                 return step.engine == "arena/slow";
               }}) == "arena/slow");
  CHECK(winner() == "arena/fast");
  CHECK(script.runs.empty());
}

TEST_CASE_FIXTURE(ThreeEngines, "an autotuning run that ran out of memory is not cached") {
  script.engines[2].fault = Fault::out_of_memory;
  CHECK(winner() == "arena/middling");
  CHECK(list_cache(folder.path("cache")).races.empty());
  script.engines[0].fault = Fault::one_wrong_element;
  script.engines[1].fault = Fault::out_of_memory;
  CHECK(winner("x: f32[5]; y = exp(x)") == "arena/middling");
  script.engines = {script.engines[1], {.name = "fast", .estimate = 2}};
  CHECK(winner() == "arena/fast");
}

TEST_CASE_FIXTURE(ThreeEngines, "a corrupt cache entry is autotuned again and repaired") {
  tune();
  std::ostringstream read;
  read << std::ifstream(only_entry()).rdbuf();
  const std::string whole = read.str();
  std::string renamed = whole;
  renamed.replace(whole.find("arena/fast"), 10, "arena/slow");
  for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() / 2), renamed,
                                     std::string(999, '\0'), "kbay race 2" + whole.substr(11)}) {
    std::ofstream(only_entry()) << damaged;
    CHECK(list_cache(folder.path("cache")).damaged == 1);
    CHECK(use() == CacheUse::miss);
    const Plan healed = tune();
    CHECK(healed.origin().cache == CacheUse::hit);
    CHECK(engines_of(healed) == Names{"arena/fast"});
  }
}

TEST_CASE_FIXTURE(
    ThreeEngines,
    "with an unwritable cache folder, results are cached in memory with one warning") {
  const Backend backend = open({.cache_folder = folder.write("a file", "")});
  const Graph graph = Graph::parse("x: f32[5]; y = abs(exp(x))");
  CHECK(backend.plan(graph, {.tune = true}).origin().races == 2);
  CHECK(backend.plan(graph, {.tune = true}).origin().cache == CacheUse::hit);
  CHECK(logged->count("races are not kept on disk") == 1);
}

TEST_CASE_FIXTURE(ThreeEngines, "the cache is listed, and clearing it spares other files") {
  tune();
  const std::string precious = folder.write("cache/thesis.txt", "mine");
  folder.write("cache/kbay-kernels/cuda/a.kernel", "code");
  const CacheListing listing = list_cache(folder.path("cache"));
  REQUIRE(listing.races.size() == 1);
  CHECK(listing.races[0].engine == "arena/fast");
  CHECK(Graph::parse(listing.races[0].graph).inputs()[0].spec.shape == Shape{6, 50});
  CHECK(listing.kernel_files == 1);
  clear_cache(folder.path("cache"));
  CHECK(list_cache(folder.path("cache")).bytes == 0);
  CHECK(fs::exists(precious));
  CHECK(use() == CacheUse::miss);
}

TEST_CASE("the cache folder follows the environment") {
  const ScopedVariable own("KBAY_CACHE_DIR", "");
  const ScopedVariable home("HOME", "/home/someone");
  const ScopedVariable relative("XDG_CACHE_HOME", "relative");
  CHECK(list_cache().folder == "/home/someone/.cache/kbay");
  const ScopedVariable base("XDG_CACHE_HOME", "/nowhere/base");
  CHECK(list_cache().folder == "/nowhere/base/kbay");
  const ScopedVariable given("KBAY_CACHE_DIR", "/nowhere/given");
  CHECK(list_cache().folder == "/nowhere/given");
}

}  // namespace
}  // namespace test

#include "support/support.hpp"

namespace test {
namespace {

Graph relu_graph() { return Graph::parse("x: f32[5]; y = relu(x)"); }

PluginStatus status_in(const Runtime& runtime, const std::string& path_part) {
  for (const PluginStatus& status : runtime.plugins()) {
    if (status.path.find(path_part) != std::string::npos) return status;
  }
  return {.reason = "it is not listed"};
}

TEST_CASE("a broken plugin is listed with the reason, and harms nothing else") {
  const TemporaryFolder folder;
  folder.write("kbay-cpu-text.so",
               "this is not a shared library, but it is long enough to have been one's header");
  const std::pair<std::string, const char*> rows[] = {
      {plugin_path("no_entry"), "does not export kbay_plugin_entry"},
      {plugin_path("short_table"), "its table has 16 bytes"},
      {plugin_path("newer_abi"), "built for ABI version 2, and this runtime has version 1"},
      {plugin_path("newer_revision"), "needs ABI version 1.3, and this runtime has version 1.1"},
      {plugin_path("taken_name"), "belongs to the plugin that provides that device"},
      {plugin_path("missing_library"), "libabsent.so: cannot open"},
      {plugin_path("missing_symbol"), "function_of_an_absent_library"},
      {plugin_path("other_device"), "its file name says device 'cpu' and its table says 'cuda'"},
      {folder.path("kbay-cpu-text.so"), "invalid ELF header"},
      {folder.path("absent"), "No such file"},
      {folder.write("libmine.so", ""), "a plugin is named kbay-DEVICE.so"},
  };
  for (const auto& [path, reason] : rows) {
    const Logged logged({.plugin_paths = {path}});
    CHECK(values(run(logged.runtime.backend("cpu"), "relu(x)", {{"x", floats({-1, 2})}})[0]) ==
          Floats{0, 2});
    const PluginStatus status = status_in(logged.runtime, path);
    CHECK(!status.loaded);
    CHECK(status.reason.c_str() == doctest::Contains(reason));
    CHECK(logged.said(reason));
  }
}

TEST_CASE("a second plugin with the same name is refused") {
  const TemporaryFolder folder;
  std::filesystem::copy_file(plugin_path("good/kbay-cpu-good.so"), folder.path("kbay-cpu-copy.so"));
  const Logged logged({.plugin_paths = {plugin_path("good"), plugin_path("good"), folder.path()}});
  CHECK(status_in(logged.runtime, "good.so").loaded);
  CHECK(status_in(logged.runtime, "copy.so").reason.ends_with("already has the name 'good'"));
}

TEST_CASE("a backend requested by name opens or fails with the cause") {
  const TemporaryFolder folder;
  std::filesystem::copy_file(plugin_path("missing_symbol/kbay-cpu-missing_symbol.so"),
                             folder.path("kbay-npu.so"));
  const Logged logged({.plugin_paths = {folder.path()}});
  CHECK(logged.runtime.backend("cpu:0").name() == "cpu");
  CHECK(*logged.text == "");  // another device's plugin was not even opened
  CHECK_FAILS(logged.runtime.backend("npu"), "function_of_an_absent_library");
  CHECK_FAILS(logged.runtime.backend("tpu"), "no plugin kbay-tpu.so provides it");
  CHECK_FAILS(logged.runtime.backend("cpu:1"), "the last is cpu:0");
  CHECK_FAILS(logged.runtime.backend("cpu:x"), "is not NAME or NAME:INDEX");
  const ScopedVariable isa("KBAY_CPU_ISA", "mmx");
  CHECK_FAILS(Runtime().backend("cpu"), "KBAY_CPU_ISA=mmx is not an instruction set");
}

TEST_CASE(
    "the environment names plugins and the default backend, and the current folder is never "
    "searched") {
  const std::filesystem::path original = std::filesystem::current_path();
  std::filesystem::current_path(plugin_path("good"));
  const ScopedVariable path("KBAY_PLUGIN_PATH", ":" + plugin_path("sim") + "::");
  const ScopedVariable preferred("KBAY_BACKEND", "sim");
  const Runtime fresh;
  std::filesystem::current_path(original);
  CHECK(fresh.backend().name() == "sim:0");
  CHECK(fresh.backend("cpu").name() == "cpu");
  CHECK(status_in(fresh, "good.so").reason == "it is not listed");
}

TEST_CASE(
    "a third party's engine is used when it is named, and two plugins keep their own symbols") {
  const Backend backend =
      Runtime({.plugin_paths = {plugin_path("good"), plugin_path("twin")}}).backend("cpu");
  CHECK(engines_of(backend.plan(relu_graph())) == Names{"cpu/pointwise"});
  CHECK(engines_of(backend.plan(relu_graph(), {.engines = {"good"}})) == Names{"good/relu_good"});
  CHECK(engines_of(backend.plan(relu_graph(), {.engines = {"twin"}})) == Names{"twin/relu_twin"});
  CHECK(values(run(backend, "y = relu(x * 2) + 1", {{"x", floats({-1, 2})}},
                   {.fuse = false, .engines = {"good"}})[0]) == Floats{1, 5});
}

TEST_CASE("an offer that would make a cycle, or that fails to build, is skipped") {
  const Logged logged({.plugin_paths = {plugin_path("cycle"), plugin_path("unbuildable")},
                       .log_level = LogLevel::debug});
  const Backend backend = logged.runtime.backend("cpu");
  CHECK_FAILS(
      backend.plan(Graph::parse("x: f32[5]; r = relu(x); y = r + exp(r)"), {.engines = {"cycle"}}),
      "the steps use: cpu/pointwise");
  CHECK(logged.said("holds node 2 without its producer 1, which could make a cycle"));
  CHECK_FAILS(backend.plan(relu_graph(), {.engines = {"unbuildable"}}),
              "the steps use: cpu/pointwise");
  CHECK(logged.said("cannot build unbuildable/relu_unbuildable: the compiler is on holiday"));
}

TEST_CASE("the reference engines are a last resort, and using them gives a warning") {
  const Logged full({.log_level = LogLevel::debug});
  CHECK(engines_of(full.runtime.backend("cpu").plan(Graph::parse("x: f64[5]; y = gelu(x)"))) ==
        Names{"cpu/pointwise"});
  CHECK(full.said("reference/pointwise: offers 1 op(s)"));
  CHECK(!full.said("only the slow engine"));

  const Logged bare({.plugin_paths = {plugin_path("bare")}});
  CHECK(values(run(bare.runtime.backend("cpu"), "x + 1", {{"x", floats({2})}})[0]) == Floats{3});
  CHECK(
      bare.said("only the slow engine reference/pointwise can run add(f32[1], f32[1]) at line 1"));
}

}  // namespace
}  // namespace test

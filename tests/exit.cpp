// Checks that the process exits cleanly with statics that outlive main, and after many runtimes.
#include "support/support.hpp"

namespace test {
namespace {

// Constructed before any plugin is loaded, and so destroyed after every plugin's own statics.
std::vector<Tensor> tensors;
std::vector<Plan> plans;
std::vector<Context> contexts;
std::vector<Function<Tensor>> functions;

TEST_CASE("tensors, plans, contexts and functions outlive their runtime and main") {
  for (const char* name : {"cpu", "reference", "sim"}) {
    const Backend backend = Runtime({.plugin_paths = {plugin_path("sim")}}).backend(name);
    const Tensor x = backend.upload(floats(Floats(10'000, 1), {100, 100})).as_constant();
    functions.push_back(backend.compile([](const Value& a) { return matmul(a + 1, a); }));
    tensors.insert(tensors.end(), {x, functions.back()(x)});
    plans.push_back(functions.back().plan_for({x.spec()}));
    contexts.emplace_back(plans.back());
    CHECK(values(tensors.back())[0] == 200);
  }
}

TEST_CASE("creating and destroying 100 runtimes leaks no thread") {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const Tensor x = floats(Floats(10'000, 1), {100, 100});
  const auto before = threads();
  for (int i = 0; i < 100; ++i)
    CHECK(values(run(Runtime({.threads = 4}).backend("cpu"), "x @ x", {{"x", x}})[0])[0] == 100);
  CHECK(threads() <= before + 3);  // the last threads joined may still be listed
}

}  // namespace
}  // namespace test

// Tests with the real NVRTC, which needs no GPU.
#include "compiler.hpp"

#include <atomic>
#include <fstream>
#include <regex>
#include <thread>

#include "cuda/batch.hpp"
#include "support/support.hpp"

namespace test {
namespace {

namespace fs = std::filesystem;

std::string contents(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::size_t occurrences(const std::string& text, const std::string& pattern) {
  const std::regex expression(pattern);
  return std::distance(std::sregex_iterator(text.begin(), text.end(), expression), {});
}

TEST_CASE("every kernel that the simulator ran compiles without spills") {
  constexpr std::size_t kBatch = 32;
  REQUIRE(std::getenv("KBAY_SIMULATOR_FOLDER") != nullptr);
  std::vector<fs::path> files(
      fs::directory_iterator(fs::path(std::getenv("KBAY_SIMULATOR_FOLDER")) / "kernels"), {});
  // The batches take turns at the architectures. When every case ran, each also gets the main one.
  static constexpr const char* kArchitectures[] = {"sm_75", "sm_80",  "sm_86", "sm_89",
                                                   "sm_90", "sm_100", "sm_120"};
  static constexpr std::string_view kMain = "sm_90";
  const bool is_sample = std::getenv("KBAY_TEST_EVERY") != nullptr;
  REQUIRE(files.size() >= (is_sample ? 200 : 500));
  MESSAGE(files.size(), " kernels");
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> workers(std::thread::hardware_concurrency());
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (std::size_t first = 0; (first = next.fetch_add(kBatch)) < files.size();) {
        const std::size_t count = std::min(kBatch, files.size() - first);
        std::string batch;
        for (std::size_t i = first; i < first + count; ++i)
          batch += enclosed(contents(files[i]), i);
        for (std::size_t turn = first / kBatch; const char* architecture : kArchitectures) {
          if (turn++ % std::size(kArchitectures) != 0 && (is_sample || architecture != kMain))
            continue;
          std::string log;
          CHECK_NOTHROW(log = kbay::cuda::compile(batch, architecture).log);
          for (std::size_t i = first; i < first + count; ++i) {
            // CUDA's trigonometric functions reduce a huge argument in a small local array.
            const bool has_array = occurrences(contents(files[i]), "\\b(sin|cos|tan)\\(") > 0;
            CHECK_MESSAGE(
                occurrences(
                    log, "kernel_" + std::to_string(i) + "\n.* " + (has_array ? "\\d\\d?" : "0") +
                             " bytes stack frame, 0 bytes spill stores, 0 bytes spill") == 1,
                files[i], " on ", std::string(architecture));
          }
        }
      }
    });
  }
}

class Cache {
 public:
  explicit Cache(const std::string& folder) : folder_(folder) {}

  std::string cubin(const char* architecture = "sm_90", const std::string& value = "1") {
    const kbay_host host{.size = sizeof host,
                         .threads = 1,
                         .context = this,
                         .parallel_for = nullptr,
                         .allocate = nullptr,
                         .release = nullptr,
                         .log = [](void* self, std::int32_t,
                                   const char*) { ++static_cast<Cache*>(self)->compilations; },
                         .cache_folder = folder_.c_str()};
    return kbay::cuda::cached_cubin(
        {"k", "KERNEL k(u64* x) { *x = to_bf16(from_f16(*x)) + to_f16(" + value + "); }"},
        architecture, host);
  }

  std::atomic<int> compilations = 0;

 private:
  std::string folder_;
};

TEST_CASE("cubins are cached by source and architecture, and a corrupt one is recompiled") {
  const TemporaryFolder folder;
  Cache cache(folder.path("not yet there"));
  const std::string first = cache.cubin();
  CHECK(first.starts_with("\177ELF"));
  const fs::path entry = *fs::directory_iterator(folder.path("not yet there/cuda"));
  CHECK((cache.cubin() == first));
  CHECK(cache.compilations == 1);
  CHECK((cache.cubin("sm_75") != first));
  CHECK((cache.cubin("sm_90", "2") != first));
  CHECK(cache.compilations == 3);

  const std::string whole = contents(entry);
  std::string flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() - 1), flipped}) {
    std::ofstream(entry, std::ios::binary) << damaged;
    CHECK((cache.cubin() == first));
    CHECK((contents(entry) == whole));
  }
  CHECK(cache.compilations == 6);
}

TEST_CASE("an unwritable cubin cache only causes recompilation") {
  const TemporaryFolder folder;
  Cache cache(folder.write("a file", ""));
  CHECK((cache.cubin() == cache.cubin()));
  CHECK(cache.compilations == 2);
}

TEST_CASE("a compile error includes NVRTC's message") {
  CHECK_THROWS_WITH(kbay::cuda::compile("KERNEL k() { missing(); }", "sm_90"),
                    doctest::Contains("missing"));
}

}  // namespace
}  // namespace test

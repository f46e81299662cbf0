// Injects a full disk, and then a SIGKILL, into each system call with which the library writes
// files.
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <utility>

#include "training/fixture.hpp"

namespace {

int calls_until_blow = -1;
bool blow_kills = false;

bool strikes() {
  if (calls_until_blow < 0) return false;
  if (calls_until_blow-- > 0) return false;
  if (blow_kills) raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

}  // namespace

#pragma GCC visibility push(default)
// Makes short writes, which POSIX allows.
extern "C" ssize_t pwrite(int file, const void* bytes, size_t count, off_t offset) {
  return strikes() ? -1
                   : syscall(SYS_pwrite64, file, bytes, count > 64 ? count / 2 : count, offset);
}

extern "C" int fsync(int) { return strikes() ? -1 : 0; }
#pragma GCC visibility pop

namespace test {
namespace {

using Snapshot = std::map<std::string, std::string>;

Snapshot files_in(const TemporaryFolder& folder) {
  Snapshot files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder.path())) {
    std::ifstream file(entry.path(), std::ios::binary);
    if (entry.is_regular_file()) files[entry.path()] = {std::istreambuf_iterator<char>(file), {}};
  }
  return files;
}

bool is_killed_in(const std::function<void()>& write, int calls) {
  const pid_t child = fork();
  if (child == 0) {
    calls_until_blow = calls;
    blow_kills = true;
    write();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
}

/// `write` changes one file in the folder, and returns its error message.
void check_writes(const TemporaryFolder& folder, const std::function<std::string()>& write) {
  const Snapshot before = files_in(folder);
  int calls = 0;
  for (;; ++calls) {
    calls_until_blow = calls;
    const std::string complaint = write();
    if (std::exchange(calls_until_blow, -1) >= 0) break;
    CHECK_MESSAGE(complaint.find("No space left on device") != std::string::npos, complaint);
    CHECK((files_in(folder) == before));
    // A timing stored in the file can change its length, and so the number of calls.
    if (!is_killed_in(write, calls)) break;
    CHECK((files_in(folder) == before));
  }
  CHECK(calls >= 2);
  CHECK((files_in(folder) != before));
}

void check_replacing(const std::string& name, const std::function<void(const std::string&)>& save) {
  CAPTURE(name);
  const TemporaryFolder folder;
  const std::string path = folder.write(name, "what was there");
  check_writes(folder, [&] { return error_of([&] { save(path); }); });
  CHECK(files_in(folder).size() == 1);
}

TEST_CASE("an interrupted save keeps the old file, and leaves no temporary file") {
  const Tensor x = Tensor::random(DType::f32, {300}, 0);
  for (const char* name : {"x.npy", "x.npz", "x.safetensors"}) {
    check_replacing(name, [&](const std::string& path) {
      save_tensor(path, x);
      CHECK(values(load_tensor(path)) == values(x));
    });
  }
  const Plan plan = cpu().plan(Graph::parse("x: f32[300]; y = x + 1"));
  check_replacing("plan.json", [&](const std::string& path) { plan.save(path); });
  check_replacing("profile.json",
                  [&](const std::string& path) { plan.save_profile(path, std::vector{x}); });
  MixedPrecisionTrainer trainer(cpu(), perceptron(), mse_loss, make_shared<AdamW>());
  check_replacing("run.safetensors", [&](const std::string& path) {
    trainer.save(path);
    trainer.load(path);
  });
}

TEST_CASE("a failed write to the autotuning cache is a warning, and corrupts nothing") {
  const TemporaryFolder folder;
  check_writes(folder, [&] {
    const Logged logged({.cache_folder = folder.path()});
    const Plan plan =
        logged.runtime.backend("cpu").plan(Graph::parse("x: f32[2]; y = x + 1"), {.tune = true});
    CHECK(values(run(plan, {floats({1, 2})})[0]) == Floats{2, 3});
    return *logged.text;
  });
  CHECK(list_cache(folder.path()).races.size() == 1);
}

}  // namespace
}  // namespace test

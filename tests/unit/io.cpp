// tests/cli checks the formats against NumPy and safetensors themselves.
#include <fstream>
#include <random>

#include "support/support.hpp"

namespace test {
namespace {

std::string contents_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

Names endings() {
  const TemporaryFolder folder;
  Names found{".npy", ".safetensors"};
  if (error_of([&] { save_tensor(folder.path("a.npz"), floats({1})); }).find("no .npz support") ==
      std::string::npos)
    found.emplace_back(".npz");
  return found;
}

TEST_CASE("a view is saved as its logical values, from the host or a device") {
  const TemporaryFolder folder;
  for (const std::string& ending : endings()) {
    for (const Backend& backend : {cpu(), sim()}) {
      save_tensor(folder.path("t" + ending),
                  backend.upload(floats({0, 1, 2, 3, 4, 5})).view({3, 2}, {1, 3}));
      const Tensor loaded = load_tensor(folder.path("t" + ending));
      CHECK(loaded.shape() == Shape{3, 2});
      CHECK(values(loaded) == Floats{0, 3, 1, 4, 2, 5});
    }
  }
}

TEST_CASE("a truncated file is always refused, and a corrupt one never crashes") {
  const TemporaryFolder folder;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): repeatable on purpose
  for (const std::string& ending : endings()) {
    save_tensor(folder.path("t" + ending), floats({1, 2, 3, 4, 5, 6}, {2, 3}));
    const std::string whole = contents_of(folder.path("t" + ending));
    for (std::size_t length = 0; length < whole.size(); ++length) {
      CHECK_FAILS(load_tensor(folder.write("cut" + ending, whole.substr(0, length))),
                  "cannot read");
    }
    int refused = 0;
    for (int trial = 0; trial < 1500; ++trial) {
      std::string damaged = whole;
      damaged[random() % damaged.size()] = static_cast<char>(random());
      refused +=
          error_of([&] { load_tensor(folder.write("bad" + ending, damaged)); }).empty() ? 0 : 1;
    }
    CHECK(refused > 500);
  }
}

TEST_CASE("a save that fails leaves the old file and nothing else") {
  const TemporaryFolder folder;
  const std::string path = folder.write("t.safetensors", "old");
  CHECK_FAILS(save_tensors(path, {{"fine", floats({1})}, {"\xff", floats({1})}}), "not UTF-8");
  CHECK_FAILS(save_tensors(folder.path("t.npy"), {{"a", floats({1})}, {"b", floats({1})}}),
              "holds one tensor");
  CHECK_FAILS(save_tensor(folder.path("absent/t.npy"), floats({1})), "No such file");
  CHECK(contents_of(path) == "old");
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("a save preserves a symlink and the file's permissions") {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  const fs::perms private_file = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(folder.write("real.npy", "old"), private_file);
  fs::create_symlink("real.npy", folder.path("link.npy"));
  save_tensor(folder.path("link.npy"), floats({7}));
  CHECK(fs::is_symlink(folder.path("link.npy")));
  CHECK(values(load_tensor(folder.path("real.npy"))) == Floats{7});
  CHECK((fs::status(folder.path("real.npy")).permissions() == private_file));
}

}  // namespace
}  // namespace test

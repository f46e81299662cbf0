// An all-gather through files in a shared folder, for hosts without MPI. launch.sh sets the
// environment variables.
#pragma once

#include <chrono>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <utility>

namespace test {

inline std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  if (value == nullptr) throw std::runtime_error(std::string(name) + " is not set");
  return value;
}

class FolderExchange {
 public:
  explicit FolderExchange(const std::string& channel)
      : prefix_(variable("KBAY_TEST_FOLDER") + "/" + channel) {}

  void operator()(const void* own, void* all, std::int64_t bytes) {
    ++round_;
    std::ofstream(path(rank) + ".part", std::ios::binary)
        .write(static_cast<const char*>(own), bytes);
    std::filesystem::rename(path(rank) + ".part", path(rank));
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(5);
    for (int other = 0; other < ranks; ++other) {
      while (!std::filesystem::exists(path(other))) {
        if (std::chrono::steady_clock::now() > deadline)
          throw std::runtime_error("a rank is silent");
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      }
      if (std::cmp_not_equal(std::filesystem::file_size(path(other)), bytes))
        throw std::runtime_error("the ranks give different lengths");
      std::ifstream(path(other), std::ios::binary)
          .read(static_cast<char*>(all) + other * bytes, bytes);
    }
  }

  const int rank = std::stoi(variable("KBAY_TEST_RANK"));
  const int ranks = std::stoi(variable("KBAY_TEST_RANKS"));

 private:
  [[nodiscard]] std::string path(int of_rank) const {
    return prefix_ + "." + std::to_string(round_) + "." + std::to_string(of_rank);
  }

  std::string prefix_;
  int round_ = 0;
};

}  // namespace test

#include "support/journal.hpp"

#include <atomic>
#include <fstream>
#include <mutex>
#include <set>
#include <thread>

#include "support/support.hpp"

namespace test {
namespace {

class Journal {
 public:
  Journal() {
    const char* const path = std::getenv("KBAY_TEST_JOURNAL");
    if (path == nullptr) return;
    std::ifstream past(path);
    for (std::string line; std::getline(past, line);) earlier_.insert(line);
    file_.open(path, std::ios::app);
  }

  [[nodiscard]] bool is_kept() const { return file_.is_open(); }
  [[nodiscard]] bool is_resumed() const { return !earlier_.empty(); }
  [[nodiscard]] bool had(const std::string& line) const { return earlier_.contains(line); }

  void write(const std::string& line) {
    const std::scoped_lock lock(mutex_);
    if (is_kept()) file_ << line << '\n' << std::flush;
  }

  std::string test;
  int loops = 0;  ///< the test's calls of run_items so far

 private:
  std::mutex mutex_;
  std::ofstream file_;
  std::set<std::string> earlier_;
};

Journal& journal() {
  static Journal only;
  return only;
}

struct Listener : doctest::IReporter {
  explicit Listener(const doctest::ContextOptions&) {}

  void test_case_start(const doctest::TestCaseData& data) override {
    journal().test = data.m_name;
    journal().loops = 0;
    journal().write("start test " + journal().test);
  }
  void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
    if (!stats.testCaseSuccess) exit_if_device_is_lost("");
    journal().write("end test " + journal().test);
  }

  void report_query(const doctest::QueryData&) override {}
  void test_run_start() override {}
  void test_run_end(const doctest::TestRunStats&) override {}
  void test_case_reenter(const doctest::TestCaseData&) override {}
  void test_case_exception(const doctest::TestCaseException&) override {}
  void subcase_start(const doctest::SubcaseSignature&) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData&) override {}
  void log_message(const doctest::MessageData&) override {}
  void test_case_skipped(const doctest::TestCaseData&) override {}
};
REGISTER_LISTENER("journal", 1, Listener);

}  // namespace

void run_items(const std::vector<std::string>& items,
               const std::function<void(std::size_t)>& body) {
  constexpr std::size_t kLongestName = 300;
  const std::string loop = journal().test + ", " + std::to_string(++journal().loops);
  const auto name_of = [&](std::size_t i) {
    std::string name = items[i].substr(0, kLongestName);
    std::ranges::replace(name, '\n', ';');
    return "case " + name + " (" + loop + "." + std::to_string(i) + ")";
  };
  const auto run = [&](std::size_t i) {
    journal().write("start " + name_of(i));
    body(i);
    journal().write("end " + name_of(i));
  };
  std::vector<std::size_t> fresh;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (journal().had("end " + name_of(i))) continue;
    journal().had("start " + name_of(i)) ? run(i) : fresh.push_back(i);
  }
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> workers(std::min(std::thread::hardware_concurrency(), 16U));
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (std::size_t i = 0; (i = next++) < fresh.size();) run(fresh[i]);
    });
  }
}

bool is_resumed() { return journal().is_resumed(); }

void exit_if_device_is_lost(const std::string& failure) {
  if (!journal().is_kept()) return;
  if (!error_of([] { (void)backends(); }).empty()) return;  // it never worked
  const std::string problem = error_of([] { (void)values(backends()[0].upload(floats({1}))); });
  if (problem.empty()) return;
  std::printf("%s\nThe device is lost: %s\n", failure.c_str(), problem.c_str());
  std::_Exit(1);
}

}  // namespace test

#define DOCTEST_CONFIG_IMPLEMENT
#include "support/support.hpp"

int main(int argc, char** argv) try {
  constexpr int kSkipped = 77;
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);  // so that failures are not lost if it is killed
  if (std::getenv("KBAY_CPU_ISA") != nullptr) {
    const std::string problem = test::error_of([] { (void)test::cpu(); });
    if (problem.find("is not an instruction set of this processor") != std::string::npos) {
      std::printf("skipped: %s\n", problem.c_str());
      return kSkipped;
    }
  }
  if (std::getenv("KBAY_TEST_OPTIONAL") != nullptr) {
    const std::string problem = test::error_of([] { (void)test::backends(); });
    if (problem.find("is unavailable") != std::string::npos) {
      std::printf("skipped: %s\n", problem.c_str());
      return kSkipped;
    }
  }
  return doctest::Context(argc, argv).run();
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}

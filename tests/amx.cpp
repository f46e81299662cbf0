// This test needs an executable that runs only f32, since AMX permission is process-wide.
#include <sys/syscall.h>
#include <unistd.h>

#include "support/support.hpp"

namespace test {
namespace {

/// Whether the XSAVE feature mask that an arch_prctl query returns includes AMX tile data.
bool includes_tiles([[maybe_unused]] int question) {
  constexpr int kTileData = 18;
  std::uint64_t features = 0;
#if defined(__x86_64__)
  syscall(SYS_arch_prctl, question, &features);
#endif
  return (features >> kTileData & 1) != 0;
}

constexpr int kSupported = 0x1021;
constexpr int kPermitted = 0x1022;

TEST_CASE("an f32 plan does not request AMX, which would enlarge every signal stack" *
          doctest::skip(!includes_tiles(kSupported))) {
  (void)run(cpu(), "gelu(x @ x)", {{"x", Tensor::random(DType::f32, {256, 256}, 0)}});
  CHECK(!includes_tiles(kPermitted));
}

}  // namespace
}  // namespace test

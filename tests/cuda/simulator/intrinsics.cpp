// Host implementations of the functions in ptx.cuh.
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <kbay/half.hpp>

namespace {

/// Mimics an approximate instruction: 1 ULP off, with subnormals flushed. Powers of two stay exact.
float approximate(float exact) {
  if (std::abs(exact) < FLT_MIN) return 0;
  const bool round = (std::bit_cast<unsigned>(exact) & 0x7fffff) == 0;
  return round ? exact : std::nextafter(exact, 0.0F);
}

template <class Half>
unsigned pair_of(float low, float high) {
  return std::bit_cast<unsigned>(std::array{Half(low), Half(high)});
}

}  // namespace

extern "C" {
float f32_of_f16(unsigned short bits) {
  return static_cast<float>(std::bit_cast<kbay::Float16>(bits));
}
unsigned f16_pair(float low, float high) { return pair_of<kbay::Float16>(low, high); }
unsigned bf16_pair(float low, float high) { return pair_of<kbay::BFloat16>(low, high); }
float fast_exp2(float x) { return approximate(approximate(std::exp2(x))); }
float fast_reciprocal(float x) { return approximate(1 / x); }
}

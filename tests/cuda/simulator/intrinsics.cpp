// Host implementations of the functions in ptx.cuh.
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

}  // namespace

extern "C" {
float f32_of_f16(unsigned short bits) {
  return static_cast<float>(std::bit_cast<kbay::Float16>(bits));
}
unsigned f16_of_f32(float value) { return std::bit_cast<unsigned short>(kbay::Float16(value)); }
unsigned bf16_of_f32(float value) { return std::bit_cast<unsigned short>(kbay::BFloat16(value)); }
float fast_exp2(float x) { return approximate(approximate(std::exp2(x))); }
float fast_reciprocal(float x) { return approximate(1 / x); }
}

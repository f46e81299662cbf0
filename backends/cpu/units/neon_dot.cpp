// NEON's dot product instruction.
#if defined(__aarch64__)
#include <arm_neon.h>

#include <cstring>

#include "units/vector_kernel.hpp"

namespace kbay::cpu {
namespace {

struct Registers {
  int32x4x4_t lanes;

  static Registers load(const void* from) {
    return {vld1q_s32_x4(static_cast<const std::int32_t*>(from))};
  }
  static Registers broadcast(const void* word) {
    std::int32_t bits = 0;
    std::memcpy(&bits, word, sizeof bits);
    const int32x4_t copies = vdupq_n_s32(bits);
    return {{{copies, copies, copies, copies}}};
  }
  void store(std::int32_t* to) const {
    for (Index i = 0; i < 4; ++i) vst1q_s32(to + 4 * i, lanes.val[i]);
  }
  void add(const Registers& other) {
    for (int i = 0; i < 4; ++i) lanes.val[i] = vaddq_s32(lanes.val[i], other.lanes.val[i]);
  }
  void add_dot(const Registers& a, const Registers& b) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i)
      lanes.val[i] = vdotq_s32(lanes.val[i], vreinterpretq_s8_s32(a.lanes.val[i]),
                               vreinterpretq_s8_s32(b.lanes.val[i]));
  }
};

}  // namespace

// The sums of two rows take half of the registers.
void multiply_int8_with_neon(const Int8Product& product) {
  multiply_with_vectors<Registers, 2>(product);
}

}  // namespace kbay::cpu
#endif

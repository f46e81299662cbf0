// The AVX512-BF16 instructions.
#include <immintrin.h>

#include <cstring>

#include "units/vector_kernel.hpp"

namespace kbay::cpu {
namespace {

struct Register {
  __m512 lanes;

  static Register load(const void* from) { return {_mm512_loadu_ps(from)}; }
  static Register broadcast(const void* pair) {
    std::int32_t bits = 0;
    std::memcpy(&bits, pair, sizeof bits);
    return {_mm512_castsi512_ps(_mm512_set1_epi32(bits))};
  }
  void store(float* to) const { _mm512_storeu_ps(to, lanes); }
  void add(const Register& other) { lanes += other.lanes; }
  void add_dot(const Register& a, const Register& b) {
    lanes = _mm512_dpbf16_ps(lanes, reinterpret_cast<__m512bh>(a.lanes),
                             reinterpret_cast<__m512bh>(b.lanes));
  }
};

}  // namespace

void multiply_with_avx512(const PairProduct& product) { multiply_with_vectors<Register>(product); }

}  // namespace kbay::cpu

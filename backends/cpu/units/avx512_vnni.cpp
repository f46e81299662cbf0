// The AVX512-VNNI instructions.
#include <immintrin.h>

#include <cstring>

#include "units/vector_kernel.hpp"

namespace kbay::cpu {
namespace {

struct Register {
  __m512i lanes;

  static Register load(const void* from) { return {_mm512_loadu_si512(from)}; }
  static Register broadcast(const void* word) {
    std::int32_t bits = 0;
    std::memcpy(&bits, word, sizeof bits);
    return {_mm512_set1_epi32(bits)};
  }
  void store(std::int32_t* to) const { _mm512_storeu_si512(to, lanes); }
  void add(const Register& other) { lanes = _mm512_add_epi32(lanes, other.lanes); }
  /// The instruction's first factor is the unsigned one.
  void add_dot(const Register& a, const Register& b) {
    lanes = _mm512_dpbusd_epi32(lanes, b.lanes, a.lanes);
  }
};

}  // namespace

void multiply_int8_with_vnni(const Int8Product& product) {
  multiply_with_vectors<Register>(product);
}

}  // namespace kbay::cpu

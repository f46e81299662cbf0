// The matrix units. For bf16 they are AMX and AVX512-BF16, which sum in f32 and take subnormal
// numbers as zero. For int8 they are AMX, AVX512-VNNI and NEON's dot product, whose sums are exact.
#pragma once

#include "units/word_product.hpp"

namespace kbay::cpu {

struct Bf16Unit {
  const char* name;
  double cost;  ///< of a product, relative to the same in f32
  void (*multiply)(const PairProduct& product);
  Index strip_rows;  ///< the rows of a that it reads at a time
};

/// The unit that KBAY_CPU_BF16_UNIT names, or else the processor's best; null if there is none.
/// The first call that chooses AMX asks Linux for it, so call this only for work in bf16.
const Bf16Unit* bf16_unit(const Kernels& kernels);
/// The same for a step that was offered for a unit. Throws if there is none.
const Bf16Unit& required_bf16_unit(const Kernels& kernels);

struct Int8Unit {
  const char* name;
  double cost;
  void (*multiply)(const Int8Product& product);
  int b_offset = 0;  ///< added to each byte of b, where the instruction needs them unsigned
};

/// Likewise, with KBAY_CPU_INT8_UNIT.
const Int8Unit* int8_unit(const Kernels& kernels);
/// Whether the kernels may use the vector instruction that sums four products of bytes.
bool has_byte_dot(const Kernels& kernels);

void multiply_int8_with_amx(const Int8Product& product);
void multiply_int8_with_vnni(const Int8Product& product);
void multiply_int8_with_neon(const Int8Product& product);
void multiply_int8_with_amx_model(const Int8Product& product);
void multiply_int8_with_vnni_model(const Int8Product& product);
void multiply_with_amx(const PairProduct& product);
void multiply_with_avx512(const PairProduct& product);
void multiply_with_amx_model(const PairProduct& product);
void multiply_with_avx512_model(const PairProduct& product);

}  // namespace kbay::cpu

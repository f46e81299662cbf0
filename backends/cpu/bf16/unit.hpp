// The bf16 matrix units: AMX and AVX512-BF16. Both multiply pairs of bf16 and add them up in f32,
// and both take subnormal numbers as zero.
#pragma once

#include "kernels.hpp"

namespace kbay::cpu {

/// c = a b, or c += a b. `cols` and `depth` are multiples of kPairPanel, and `depth` is not 0.
/// Strides are in elements.
struct PairProduct {
  static constexpr Index kRowStep = 16;  ///< a and c have room for a multiple of this many rows

  Index rows;
  Index cols;
  Index depth;
  const std::uint16_t* a;
  Index a_row;
  const std::uint32_t* b;  ///< panels from PairKernels::pack, one below another
  Index b_panel;           ///< stride between the columns of panels
  float* c;
  Index c_row;
  bool accumulate;
};

struct Bf16Unit {
  const char* name;
  double cost;  ///< of a product, relative to the same in f32
  void (*multiply)(const PairProduct& product);
};

/// The unit that KBAY_CPU_BF16_UNIT names, or else the processor's best; null if there is none.
/// The first call that chooses AMX asks Linux for it, so call this only for work in bf16.
const Bf16Unit* bf16_unit(const Kernels& kernels);
/// The same for a step that was offered for a unit. Throws if there is none.
const Bf16Unit& required_bf16_unit(const Kernels& kernels);

void multiply_with_amx(const PairProduct& product);
void multiply_with_avx512(const PairProduct& product);
void multiply_with_amx_model(const PairProduct& product);
void multiply_with_avx512_model(const PairProduct& product);

}  // namespace kbay::cpu

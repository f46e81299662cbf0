// Inline PTX, so that NVRTC needs none of the toolkit's headers at run time.

INLINE f32 f32_of_f16(u16 bits) {
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// These conversions of pairs do not compete with exp2 for a hardware unit, as single ones would.
#if __CUDA_ARCH__ >= 800
INLINE u32 f16_pair(f32 low, f32 high) {
  u32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

INLINE u32 bf16_pair(f32 low, f32 high) {
  u32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
#else
INLINE u32 f16_of_f32(f32 value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

INLINE u32 bf16_of_f32(f32 value) {
  const u32 bits = bits_of_f32(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE u32 f16_pair(f32 low, f32 high) { return f16_of_f32(low) | f16_of_f32(high) << 16; }
INLINE u32 bf16_pair(f32 low, f32 high) { return bf16_of_f32(low) | bf16_of_f32(high) << 16; }
#endif

// Accurate to 2 ULP. Subnormals are flushed to zero.
INLINE f32 fast_exp2(f32 x) {
  f32 y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

INLINE f32 fast_reciprocal(f32 x) {
  f32 y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

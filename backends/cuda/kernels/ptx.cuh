// Inline PTX, so that NVRTC needs none of the toolkit's headers at run time.

INLINE f32 f32_of_f16(u16 bits) {
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

#if __CUDA_ARCH__ >= 800
// The x2 conversions leave the upper half zero, and do not compete with exp2 for a hardware unit.
INLINE u32 f16_of_f32(f32 value) {
  u32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(0.0f), "f"(value));
  return bits;
}

INLINE u32 bf16_of_f32(f32 value) {
  u32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(0.0f), "f"(value));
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

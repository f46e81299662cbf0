// Helpers for all generated kernels, in the subset of C that GPU languages share. A dialect must
// come first, to define the types, the upper-case macros and the intrinsics. Sizes and widths are
// constants at every call, so the compiler removes the branches on them.

enum { kThreads = 256, kBadIndex = 1 };  // kBadIndex equals KBAY_FAULT_BAD_INDEX

// Marks where threads that skipped an access rejoin their warp. Only the GPU simulator, which
// counts each warp's accesses, needs to be told.
#ifndef RECONVERGED
#define RECONVERGED()
#endif

// ---- Conversions between stored bits and compute types ----

INLINE f64 from_f64(u64 bits) { return f64_of_bits(bits); }
INLINE f32 from_f32(u64 bits) { return f32_of_bits((u32)bits); }
INLINE f32 from_f16(u64 bits) { return f32_of_f16((u16)bits); }
INLINE f32 from_bf16(u64 bits) { return f32_of_bits((u32)bits << 16); }
INLINE i64 from_i64(u64 bits) { return (i64)bits; }
INLINE i32 from_i32(u64 bits) { return (i32)bits; }
INLINE i32 from_u8(u64 bits) { return (u8)bits; }
INLINE i32 from_i8(u64 bits) { return (i8)bits; }
INLINE i32 from_bool(u64 bits) { return (u8)bits != 0; }

INLINE u64 to_f64(f64 value) { return bits_of_f64(value); }
INLINE u64 to_f32(f32 value) { return bits_of_f32(value); }
INLINE u64 to_f16(f32 value) { return f16_pair(value, 0); }
INLINE u64 to_bf16(f32 value) { return bf16_pair(value, 0); }
INLINE u64 to_i64(i64 value) { return (u64)value; }
INLINE u64 to_i32(i32 value) { return (u32)value; }
INLINE u64 to_u8(i32 value) { return (u8)value; }
INLINE u64 to_i8(i32 value) { return (u8)value; }
INLINE u64 to_bool(i32 value) { return (u32)value; }

INLINE u64 load_bits(GLOBAL const char* at, int size) {
  if (size == 1) return *(GLOBAL const u8*)at;
  if (size == 2) return *(GLOBAL const u16*)at;
  return size == 4 ? *(GLOBAL const u32*)at : *(GLOBAL const u64*)at;
}

INLINE void store_bits(GLOBAL char* at, int size, u64 bits) {
  if (size == 1) *(GLOBAL u8*)at = (u8)bits;
  if (size == 2) *(GLOBAL u16*)at = (u16)bits;
  if (size == 4) *(GLOBAL u32*)at = (u32)bits;
  if (size == 8) *(GLOBAL u64*)at = bits;
}

// ---- Vector loads and stores ----
// Elements stay packed in 32-bit words until they are used, so that loads can overlap.

// Extracts element `index`. The bits above the element's own size are not cleared.
INLINE u64 lane(const u32* words, int size, int index) {
  if (size == 8) return words[2 * index] | (u64)words[2 * index + 1] << 32;
  return words[index * size / 4] >> (index * size % 4 * 8);
}

// ORs the element in, so `words` must start as zeros.
INLINE void set_lane(u32* words, int size, int index, u64 bits) {
  words[index * size / 4] |= (u32)bits << (index * size % 4 * 8);
  if (size == 8) words[2 * index + 1] = (u32)(bits >> 32);
}

// Sets element `index` of `width`, in order. Halves are converted in pairs: the first one waits in
// their word.
#define DEFINE_SET_HALF(T)                                                                   \
  INLINE void set_##T(u32* words, int width, int index, f32 value) {                         \
    u32* const word = words + index / 2;                                                     \
    if (index % 2 == 1) *word = T##_pair(f32_of_bits(*word), value);                         \
    if (index % 2 == 0) *word = index + 1 < width ? bits_of_f32(value) : T##_pair(value, 0); \
  }
DEFINE_SET_HALF(f16)
DEFINE_SET_HALF(bf16)

// Loads `count` of `width` elements, `step` apart. `whole` promises that all `width` are present,
// contiguous and aligned, which allows a vector load.
INLINE void load_lanes(u32* words, GLOBAL const char* first, int size, int width, i64 step,
                       int count, bool whole) {
  const int bytes = size * width;
  if (whole && bytes >= 16) {
    UNROLL for (int i = 0; i < bytes / 16; ++i) load_16_bytes(words + 4 * i, first + 16 * i);
  } else if (whole) {
    set_lane(words, bytes, 0, load_bits(first, bytes));
  } else if (step == 0) {
    const u64 bits = load_bits(first, size);
    UNROLL for (int i = 0; i < width; ++i) set_lane(words, size, i, bits);
  } else {
    UNROLL for (int i = 0; i < width; ++i) {
      if (i < count) set_lane(words, size, i, load_bits(first + i * step * size, size));
    }
  }
}

INLINE void store_lanes(const u32* words, GLOBAL char* first, int size, int width, i64 step,
                        int count, bool whole) {
  const int bytes = size * width;
  if (whole && bytes >= 16) {
    UNROLL for (int i = 0; i < bytes / 16; ++i) store_16_bytes(words + 4 * i, first + 16 * i);
  } else if (whole) {
    store_bits(first, bytes, lane(words, bytes, 0));
  } else {
    UNROLL for (int i = 0; i < width; ++i) {
      if (i < count) store_bits(first + i * step * size, size, lane(words, size, i));
    }
  }
}

// ---- Arithmetic ----

#define DEFINE_SATURATE(T)                                \
  INLINE i64 saturate_##T(T x, i64 lowest, i64 highest) { \
    if (x != x) return 0;                                 \
    if (x <= (T)lowest) return lowest;                    \
    return x >= (T)highest ? highest : (i64)x;            \
  }
DEFINE_SATURATE(f32)
DEFINE_SATURATE(f64)

// Division by 0 gives 0, and the quotient of the lowest integer and -1 wraps.
#define integer_quotient(a, b) ((b) == 0 || (b) == -1 ? (u64)(a) * (u64)(b) : (u64)((a) / (b)))
#define integer_remainder(a, b) ((b) == 0 || (b) == -1 ? 0 : (a) % (b))

INLINE i64 integer_power(i64 base, i64 exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  u64 result = 1;
  u64 factor = (u64)base;
  for (u64 rest = (u64)(exponent < 0 ? exponent & 1 : exponent); rest != 0; rest >>= 1) {
    if (rest & 1) result *= factor;
    factor *= factor;
  }
  return (i64)result;
}

// The product's rounding error is like that of the subtraction which gave x.
#define exp_of_difference(x) (sizeof(x) == 8 ? exp(x) : exp2((f32)(x) * 1.44269504f))

// The GELUs clamp their input at -40, where the result is already 0, to avoid -inf * 0 = NaN.

INLINE f32 gelu_f32(f32 x) {
  const f32 half_x = 0.5f * (x < -40.0f ? -40.0f : x);
  return half_x * (1.0f + erf(1.41421356f * half_x));
}

INLINE f64 gelu_f64(f64 x) {
  const f64 half_x = 0.5 * (x < -40.0 ? -40.0 : x);
  return half_x * erfc(-1.4142135623730951 * half_x);
}

// 0.5 (1 + tanh u) is computed as 1 / (1 + exp(-2u)), which avoids cancellation.
INLINE f32 gelu_gate_f32(f32 x) {
  return fast_reciprocal(1.0f + fast_exp2(x * (-2.30220820f - 0.102943240f * x * x)));
}

INLINE f64 gelu_gate_f64(f64 x) {
  return 1.0 / (1.0 + exp(-1.5957691216057308 * (x + 0.044715 * x * x * x)));
}

// Beyond +-40 each derivative is 0 or 1, and clamping there avoids inf * 0 = NaN.
#define DEFINE_GELUS(T)                                                                            \
  INLINE T gelu_tanh_##T(T x) {                                                                    \
    const T t = x < -40 ? -40 : x;                                                                 \
    return t * gelu_gate_##T(t);                                                                   \
  }                                                                                                \
  INLINE T gelu_slope_##T(T x) {                                                                   \
    const T t = x < -40 ? -40 : (x > 40 ? 40 : x);                                                 \
    return (1 + erf(t * (T)0.7071067811865476) + (T)0.7978845608028654 * t * exp(t * t / -2)) / 2; \
  }                                                                                                \
  INLINE T gelu_tanh_slope_##T(T x) {                                                              \
    const T t = x < -40 ? -40 : (x > 40 ? 40 : x);                                                 \
    const T linear = (T)1.5957691216057308 * t;                                                    \
    const T gate = gelu_gate_##T(t);                                                               \
    return gate * (1 + (1 - gate) * linear * (1 + (T)0.134145 * t * t));                           \
  }
DEFINE_GELUS(f32)
DEFINE_GELUS(f64)

// SplitMix64.
INLINE u64 random_bits(u64 key, u64 counter) {
  u64 z = key + (counter + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

// An element of a sorted list.
typedef struct {
  u64 key;  // its unsigned order is the requested sort order
  i64 place;
} Item;

INLINE u64 index_in(Item item) { return item.key ^ (u64)1 << 63; }

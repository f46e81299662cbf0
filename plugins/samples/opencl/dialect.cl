// The OpenCL C definitions of the types and macros that the generated kernels use.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

typedef double f64;
typedef float f32;
typedef long i64;
typedef int i32;
typedef ulong u64;
typedef uint u32;
typedef ushort u16;
typedef uchar u8;
typedef char i8;

// A cl_mem cannot be offset like a pointer, so the offsets are passed as a separate argument.
typedef struct {
  i64 bytes[4];
} Offsets;

#define KERNEL __kernel __attribute__((reqd_work_group_size(256, 1, 1))) void
#define INLINE static inline
#define BY_VALUE(Type) const Offsets offsets, const Type
#define PLACE(buffer, index) buffer += offsets.bytes[index]
#define CONSTANT const
#define GLOBAL __global
#define SHARED __local
#define IN_SHARED __local
#define BLOCK get_group_id(0)
#define THREAD ((int)get_local_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define WARP 1  // OpenCL 1.2 has no shuffles
#define SHUFFLE_XOR(value, lanes) (value)
#define UNROLL
#define NO_UNROLL

#define f64_of_bits as_double
#define f32_of_bits as_float
#define bits_of_f64 as_ulong
#define bits_of_f32 as_uint
#define multiply_high mul_hi
#define fast_exp2 exp2
#define fast_reciprocal(x) (1.0f / (x))

INLINE f32 f32_of_f16(u16 bits) { return vload_half(0, (const half*)&bits); }
INLINE u16 f16_of_f32(f32 value) {
  u16 bits;
  vstore_half_rte(value, 0, (half*)&bits);
  return bits;
}
INLINE u16 bf16_of_f32(f32 value) {
  const u32 bits = as_uint(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE u32 f16_pair(f32 low, f32 high) { return f16_of_f32(low) | (u32)f16_of_f32(high) << 16; }
INLINE u32 bf16_pair(f32 low, f32 high) { return bf16_of_f32(low) | (u32)bf16_of_f32(high) << 16; }

INLINE void load_16_bytes(u32* words, GLOBAL const char* at) {
  vstore4(*(GLOBAL const uint4*)at, 0, words);
}
INLINE void store_16_bytes(const u32* words, GLOBAL char* at) {
  *(GLOBAL uint4*)at = vload4(0, words);
}

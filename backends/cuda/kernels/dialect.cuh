// The CUDA dialect: the types, macros and intrinsics that the generated kernels use.

typedef double f64;
typedef float f32;
typedef long long i64;
typedef int i32;
typedef unsigned long long u64;
typedef unsigned u32;
typedef unsigned short u16;
typedef unsigned char u8;
typedef signed char i8;

#ifdef ALL_REGISTERS
#define KERNEL extern "C" __global__ __launch_bounds__(256, 1) void
#else
#define KERNEL extern "C" __global__ __launch_bounds__(256) void
#endif
#define INLINE __device__ __forceinline__
#define BY_VALUE(Type) const __grid_constant__ Type
#define PLACE(buffer, index)  // CUDA pointers already include their offset
#define CONSTANT const
#define GLOBAL
#define SHARED __shared__
#define IN_SHARED
#define BLOCK blockIdx.x
#define THREAD ((int)threadIdx.x)
#define BARRIER __syncthreads
#define WARP 32
#define SHUFFLE_XOR(value, lanes) __shfl_xor_sync(0xffffffff, value, lanes)
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

INLINE f64 f64_of_bits(u64 bits) { return __longlong_as_double((i64)bits); }
INLINE f32 f32_of_bits(u32 bits) { return __uint_as_float(bits); }
INLINE u64 bits_of_f64(f64 value) { return (u64)__double_as_longlong(value); }
INLINE u32 bits_of_f32(f32 value) { return __float_as_uint(value); }
INLINE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }

INLINE void load_16_bytes(u32* words, const char* at) {
  const uint4 all = *(const uint4*)at;
  words[0] = all.x;
  words[1] = all.y;
  words[2] = all.z;
  words[3] = all.w;
}

INLINE void store_16_bytes(const u32* words, char* at) {
  *(uint4*)at = make_uint4(words[0], words[1], words[2], words[3]);
}

#include "ptx.cuh"

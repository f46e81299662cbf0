// Lets the host compiler build unmodified CUDA kernel source. It has no includes, to compile fast.
#pragma once

struct SimulatedIndex {
  unsigned x;
};

extern "C" {
extern SimulatedIndex blockIdx;
extern SimulatedIndex threadIdx;
void __syncthreads();  // NOLINT(bugprone-reserved-identifier)
unsigned long long shuffle_bits(unsigned long long bits, int lane_mask);
void warp_reconverged();
}

/// What the simulator needs to launch one kernel.
struct SimulatedKernel {
  void (*call)(const void* arguments, char* const* buffers);
  unsigned long argument_bytes;
  int buffers;
  const void* statics;  ///< its library's static variables, which include its shared memory
  const void* statics_end;
};

#ifdef SIMULATED_KERNELS
#define __global__
#define __device__ static
#ifdef __SANITIZE_THREAD__
// Each access of the source then has its own instruction, as on a GPU.
#define __forceinline__ inline __attribute__((always_inline))
#else
#define __forceinline__ inline
#endif
#define __shared__ static
#define __grid_constant__
#define RECONVERGED() warp_reconverged()
#define __launch_bounds__(threads)

extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

template <class T>
static inline T __shfl_xor_sync(unsigned, T value, int lane_mask) {
  union {
    unsigned long long bits;
    T value;
  } both{0};
  both.value = value;
  both.bits = shuffle_bits(both.bits, lane_mask);
  return both.value;
}

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
static inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) {
  return {x, y, z, w};
}
static inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
#define __longlong_as_double(bits) __builtin_bit_cast(double, bits)
#define __double_as_longlong(value) __builtin_bit_cast(long long, value)
#define __uint_as_float(bits) __builtin_bit_cast(float, bits)
#define __float_as_uint(value) __builtin_bit_cast(unsigned, value)
#define isfinite __builtin_isfinite
#define isinf __builtin_isinf

#define OVERLOAD(name)                                                 \
  static inline float name(float x) { return __builtin_##name##f(x); } \
  static inline double name(double x) { return __builtin_##name(x); }
#define OVERLOAD_BINARY(name)                                                      \
  static inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  static inline double name(double x, double y) { return __builtin_##name(x, y); }
// The functions of math.h that both CUDA and OpenCL have.
// clang-format off
OVERLOAD(fabs) OVERLOAD(floor) OVERLOAD(ceil) OVERLOAD(trunc) OVERLOAD(rint) OVERLOAD(sqrt)
OVERLOAD(cbrt) OVERLOAD(exp) OVERLOAD(exp2) OVERLOAD(expm1) OVERLOAD(log) OVERLOAD(log2)
OVERLOAD(log10) OVERLOAD(log1p) OVERLOAD(erf) OVERLOAD(erfc) OVERLOAD(lgamma) OVERLOAD(tgamma)
OVERLOAD(sin) OVERLOAD(cos) OVERLOAD(tan) OVERLOAD(asin) OVERLOAD(acos) OVERLOAD(atan)
OVERLOAD(sinh) OVERLOAD(cosh) OVERLOAD(tanh) OVERLOAD(asinh) OVERLOAD(acosh) OVERLOAD(atanh)
OVERLOAD_BINARY(pow) OVERLOAD_BINARY(atan2) OVERLOAD_BINARY(fmod) OVERLOAD_BINARY(hypot)
OVERLOAD_BINARY(copysign) OVERLOAD_BINARY(fmax)
    // clang-format on

    // These replace ptx.cuh. The approximations are deliberately as inaccurate as PTX allows,
    // except where the result is exact.
    extern "C" float f32_of_f16(unsigned short bits);
extern "C" unsigned f16_pair(float low, float high);
extern "C" unsigned bf16_pair(float low, float high);
extern "C" float fast_exp2(float x);
extern "C" float fast_reciprocal(float x);

#endif

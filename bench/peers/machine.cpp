// Measures the hardware's limits: peak FMA rate, copy bandwidth and read bandwidth.
#include <cstring>
#include <thread>

#ifdef __AVX__
#include <immintrin.h>
#endif

#include "../worker.hpp"

namespace {

#if defined(__AVX512F__)
using Vector [[gnu::vector_size(64)]] = float;
#elif defined(__AVX__)
using Vector [[gnu::vector_size(32)]] = float;
#else
using Vector [[gnu::vector_size(16)]] = float;
#endif

// Must match FLOPS_PER_THREAD in run.py.
constexpr std::int64_t kFlopsPerThread = 1'920'000'000;

void multiply_add(const float* seeds, float* result) {
  constexpr int kChains = 12;
  Vector sums[kChains];
  std::memcpy(sums, seeds, sizeof sums);
  const Vector factor = sums[0] * 1e-3F;
  const Vector addend = sums[1];
  for (std::int64_t i = 0; i < kFlopsPerThread / (2 * kChains * std::int64_t{sizeof(Vector) / 4});
       ++i) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + addend;
  }
  Vector total{};
  for (const Vector& sum : sums) total += sum;
  *result = total[0];
}

void copy(const bench::Job& job, int thread) {
  const std::size_t count = job.output.bytes / sizeof(Vector) / job.threads;
  const Vector* from = static_cast<const Vector*>(job.inputs[0].memory.get()) + thread * count;
  Vector* to = static_cast<Vector*>(job.output.memory.get()) + thread * count;
  if (job.variant == "memcpy") {
    std::memcpy(to, from, count * sizeof(Vector));
    return;
  }
#ifdef __AVX__
  if (job.variant == "stream") {
    const auto* source = reinterpret_cast<const __m256*>(from);
    for (std::size_t i = 0; i < count * sizeof(Vector) / 32; ++i)
      _mm256_stream_ps(reinterpret_cast<float*>(to) + 8 * i, source[i]);
    return _mm_sfence();
  }
#endif
  for (std::size_t i = 0; i < count; ++i) static_cast<volatile Vector*>(to)[i] = from[i];
}

// Reads several address ranges at once, which gives one core its highest bandwidth.
void read(const bench::Job& job, int thread) {
  constexpr std::size_t kStreams = 4;
  const std::size_t count = job.inputs[0].bytes / sizeof(Vector) / job.threads / kStreams;
  const Vector* from =
      static_cast<const Vector*>(job.inputs[0].memory.get()) + thread * kStreams * count;
  Vector sums[kStreams] = {};
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t stream = 0; stream < kStreams; ++stream)
      sums[stream] += from[stream * count + i];
  }
  job.output.floats()[thread] = (sums[0] + sums[1] + sums[2] + sums[3])[0];
}

bench::Call prepare(const bench::Job& job) {
  return [&job] {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < job.threads; ++thread) {
      threads.emplace_back([&job, thread] {
        if (job.variant == "read") return read(job, thread);
        job.variant == "fma" ? multiply_add(job.inputs[0].floats(), job.output.floats() + thread)
                             : copy(job, thread);
      });
    }
  };
}

}  // namespace

int main() { return bench::serve(prepare); }

// Step 2: the inner loop runs along rows, so the compiler uses vectors. But each
// multiply-add loads and stores y. Next: keep a tile of y in registers.
#include <stdint.h>

void kernel(const float* x, const float* w, float* y, int64_t M, int64_t K, int64_t N) {
  for (int64_t i = 0; i < M; ++i) {
    float* restrict row = y + i * N;
    for (int64_t j = 0; j < N; ++j) row[j] = 0;
    for (int64_t k = 0; k < K; ++k) {
      const float a = x[i * K + k];
      for (int64_t j = 0; j < N; ++j) row[j] += a * w[k * N + j];
    }
  }
}

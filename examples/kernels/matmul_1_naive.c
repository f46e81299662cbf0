// Step 1: one dot product for each result. The inner loop walks down a column of w,
// so it cannot use vectors. Next: make j the innermost loop.
#include <stdint.h>

void kernel(const float* x, const float* w, float* y, int64_t M, int64_t K, int64_t N) {
  for (int64_t i = 0; i < M; ++i) {
    for (int64_t j = 0; j < N; ++j) {
      float sum = 0;
      for (int64_t k = 0; k < K; ++k) sum += x[i * K + k] * w[k * N + j];
      y[i * N + j] = sum;
    }
  }
}

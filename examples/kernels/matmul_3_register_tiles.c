// Step 3: a 6x16 tile of y stays in registers. But the rows of w are far apart, and
// evict each other from L1. Next: copy a panel of w into contiguous memory.
#include <stdint.h>

enum { LANES = 8, ROWS = 6, COLUMNS = 2 * LANES };
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));

static void tile(const float* x, const float* w, float* y, int64_t rows, int64_t K, int64_t N) {
  Vector sums[ROWS][2] = {0};
  for (int64_t k = 0; k < K; ++k) {
    const Vector* b = (const Vector*)(w + k * N);
    for (int i = 0; i < ROWS; ++i) {
      const float a = x[(i < rows ? i : 0) * K + k];
      sums[i][0] += a * b[0];
      sums[i][1] += a * b[1];
    }
  }
  for (int i = 0; i < ROWS; ++i) {
    for (int half = 0; half < 2 && i < rows; ++half) ((Vector*)(y + i * N))[half] = sums[i][half];
  }
}

void kernel(const float* x, const float* w, float* y, int64_t M, int64_t K, int64_t N) {
  const int64_t tiled = N - N % COLUMNS;
  for (int64_t j = 0; j < tiled; j += COLUMNS) {
    for (int64_t i = 0; i < M; i += ROWS) tile(x + i * K, w + j, y + i * N + j, M - i, K, N);
  }
  for (int64_t i = 0; i < M; ++i) {
    for (int64_t j = tiled; j < N; ++j) {
      float sum = 0;
      for (int64_t k = 0; k < K; ++k) sum += x[i * K + k] * w[k * N + j];
      y[i * N + j] = sum;
    }
  }
}

// Step 4: a panel of w is copied to where it stays in L1, and padded with zeros.
// Next: put `#pragma omp parallel for` before the loop over j.
#include <stdint.h>
#include <string.h>

enum { LANES = 8, ROWS = 6, COLUMNS = 2 * LANES, PANEL = 256 };
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static void tile(const float* x, int64_t stride, int64_t rows, const Vector* panel, int64_t count,
                 Vector result[ROWS][2]) {
  Vector sums[ROWS][2] = {0};
  for (int64_t k = 0; k < count; ++k) {
    for (int i = 0; i < ROWS; ++i) {
      const float a = x[(i < rows ? i : 0) * stride + k];
      sums[i][0] += a * panel[2 * k];
      sums[i][1] += a * panel[2 * k + 1];
    }
  }
  for (int i = 0; i < 2 * ROWS; ++i) result[i / 2][i % 2] = sums[i / 2][i % 2];
}

void kernel(const float* x, const float* w, float* y, int64_t M, int64_t K, int64_t N) {
  memset(y, 0, M * N * sizeof(float));
  for (int64_t j = 0; j < N; j += COLUMNS) {
    const int64_t columns = least(COLUMNS, N - j);
    _Alignas(64) Vector panel[2 * PANEL] = {0};
    for (int64_t first = 0; first < K; first += PANEL) {
      const int64_t count = least(PANEL, K - first);
      for (int64_t k = 0; k < count; ++k)
        memcpy(&panel[2 * k], w + (first + k) * N + j, columns * sizeof(float));
      for (int64_t i = 0; i < M; i += ROWS) {
        Vector sums[ROWS][2];
        tile(x + i * K + first, K, M - i, panel, count, sums);
        for (int64_t row = 0; row < least(ROWS, M - i); ++row) {
          const float* part = (const float*)sums[row];
          for (int64_t c = 0; c < columns; ++c) y[(i + row) * N + j + c] += part[c];
        }
      }
    }
  }
}

// One thread for each result. The host function launches it on the given stream.
#include <cstdint>

__global__ void matmul(const float* x, const float* w, float* y, int64_t M, int64_t K, int64_t N) {
  const int64_t at = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (at >= M * N) return;
  float sum = 0;
  for (int64_t k = 0; k < K; ++k) sum += x[at / N * K + k] * w[k * N + at % N];
  y[at] = sum;
}

extern "C" void kernel(const float* x, const float* w, float* y, int64_t M, int64_t K, int64_t N,
                       cudaStream_t stream) {
  matmul<<<(M * N + 255) / 256, 256, 0, stream>>>(x, w, y, M, K, N);
}

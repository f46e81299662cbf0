// Pooling, with one thread for each vector of the result. Real, kWidth, `fetch` and `put` must be
// defined first.

enum { kX, kResult, kDown, kAcross };

typedef struct {
  Index size;
  Index step;  // stride of x along this axis, in elements
  Index kernel_size;
  Index stride;
  Index padding;
  Index dilation;
  Index margin;  // padding that counts toward an average's divisor
} Side;

typedef struct {
  Axes results;
  Side down;
  Side across;
  Index averages;
} Arguments;

INLINE i64 counted(CONSTANT Side* side, i64 start) {
  const i64 end = start + side->kernel_size;
  const i64 edge = (i64)side->size + side->margin;
  return (end < edge ? end : edge) - (start > -side->margin ? start : -side->margin);
}

KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* x, GLOBAL char* result) {
  PLACE(x, 0);
  PLACE(result, 1);
  const Index position = (Index)BLOCK * kThreads + THREAD;
  if (position >= a.results.count) return;
  Index offset[kOperands] = {0};
  locate(&a.results, position, offset);
  const i64 top = (i64)offset[kDown] * a.down.stride - a.down.padding;
  const i64 left = (i64)offset[kAcross] * a.across.stride - a.across.padding;

  Real total[kWidth];
  UNROLL for (int n = 0; n < kWidth; ++n) total[n] = a.averages ? 0 : from_f32(0xff800000);
  for (int i = 0; i < a.down.kernel_size; ++i) {
    const i64 row = top + (i64)i * a.down.dilation;
    for (int j = 0; row >= 0 && row < a.down.size && j < a.across.kernel_size; ++j) {
      const i64 column = left + (i64)j * a.across.dilation;
      if (column < 0 || column >= a.across.size) continue;
      Real value[kWidth];
      fetch(value, x, offset[kX] + row * a.down.step + column * a.across.step);
      if (a.averages) {
        UNROLL for (int n = 0; n < kWidth; ++n) total[n] += value[n];
      } else {
        UNROLL for (int n = 0; n < kWidth; ++n) total[n] =
            value[n] > total[n] || value[n] != value[n] ? value[n] : total[n];
      }
    }
  }
  if (a.averages) {
    const Real taps = (Real)(counted(&a.down, top) * counted(&a.across, left));
    UNROLL for (int n = 0; n < kWidth; ++n) total[n] /= taps;
  }
  put(result, offset[kResult], total);
}

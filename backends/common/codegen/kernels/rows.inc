// Softmax, a norm or cross-entropy, for one row. row_statistics.inc must come first.

enum { kX, kResult, kIds };

typedef struct {
  u64 eps;
  u64 ignore_index;
  Axes rows;
  Line x;
  Line result;
  Line scale;
  Line bias;
  Index has_bias;
  Index length;
  Index group_shift;  // log2 of the number of threads per row
} Arguments;

KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* x, GLOBAL char* result, GLOBAL char* scale_or_ids,
             GLOBAL char* bias_or_fault) {
  PLACE(x, 0);
  PLACE(result, 1);
  PLACE(scale_or_ids, 2);
  PLACE(bias_or_fault, 3);
  SHARED Real exchange[kThreads];
  const int group = 1 << a.group_shift;
  const Index row = (Index)BLOCK * (kThreads >> a.group_shift) + (THREAD >> a.group_shift);
  const Index first = (THREAD & (group - 1)) * kWidth;
  const Index length = row < a.rows.count ? a.length : 0;
  Index offset[kOperands] = {0};
  if (length > 0) locate(&a.rows, row, offset);
  Real values[kWidth];

  const Statistics of =
      measure(exchange, x, offset[kX], &a.x, first, length, group, real_of(a.eps));

  if (kKind == kCrossEntropy) {
    if (length == 0 || first > 0) return;
    const i64 id = ((GLOBAL const i64*)scale_or_ids)[offset[kIds]];
    Real loss = 0;
    if (id != (i64)a.ignore_index && (id < 0 || id >= length)) {
      *(GLOBAL i32*)bias_or_fault = kBadIndex;
    } else if (id != (i64)a.ignore_index) {
      read_x(values, x, offset[kX], &a.x, (Index)id, 1);
      loss = of.rest - (values[0] - of.shift);
    }
    ((GLOBAL Real*)result)[offset[kResult]] = loss;
    return;
  }
  NO_UNROLL for (Index start = first; start < length; start += group * kWidth) {
    const int count = count_from(start, length);
    Real others[kWidth];
    read_x(values, x, offset[kX], &a.x, start, count);
    if (kKind >= kLayerNorm) read_scale(others, scale_or_ids, 0, &a.scale, start, count);
    UNROLL for (int i = 0; i < kWidth; ++i) {
      const Real centred = values[i] * of.prescale - of.shift - of.rest;
      values[i] = (kKind == kSoftmax ? exp(centred) : centred) * of.factor;
      if (kKind >= kLayerNorm) values[i] *= others[i];
    }
    if (kKind == kLayerNorm && a.has_bias) {
      read_bias(others, bias_or_fault, 0, &a.bias, start, count);
      UNROLL for (int i = 0; i < kWidth; ++i) values[i] += others[i];
    }
    write_result(values, result, offset[kResult], &a.result, start, count);
  }
}

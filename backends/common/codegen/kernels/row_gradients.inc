// The gradient of a norm or of cross-entropy, for one row. row_statistics.inc must come first.

enum { kX, kDy, kDx, kOther };

typedef struct {
  u64 eps;
  u64 ignore_index;
  Axes rows;
  Line x;
  Line dy;
  Line dx;
  Line terms;
  Line scale;
  Index length;
  Index group_shift;
} Arguments;

KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* x, GLOBAL char* dy, GLOBAL char* dx,
             GLOBAL char* scale_or_ids, GLOBAL char* terms_or_fault) {
  PLACE(x, 0);
  PLACE(dy, 1);
  PLACE(dx, 2);
  PLACE(scale_or_ids, 3);
  PLACE(terms_or_fault, 4);
  SHARED Real exchange[kThreads];
  const int group = 1 << a.group_shift;
  const Index row = (Index)BLOCK * (kThreads >> a.group_shift) + (THREAD >> a.group_shift);
  const Index first = (THREAD & (group - 1)) * kWidth;
  const Index length = row < a.rows.count ? a.length : 0;
  Index offset[kOperands] = {0};
  if (length > 0) locate(&a.rows, row, offset);
  const Statistics of =
      measure(exchange, x, offset[kX], &a.x, first, length, group, real_of(a.eps));
  Real values[kWidth];

  if (kKind == kCrossEntropy) {
    if (length == 0) return;
    const i64 id = ((GLOBAL const i64*)scale_or_ids)[offset[kOther]];
    const bool counts = id != (i64)a.ignore_index && id >= 0 && id < length;
    if (!counts && id != (i64)a.ignore_index) *(GLOBAL i32*)terms_or_fault = kBadIndex;
    const Real weight = ((GLOBAL const Real*)dy)[offset[kDy]];
    NO_UNROLL for (Index start = first; start < length; start += group * kWidth) {
      const int count = count_from(start, length);
      read_x(values, x, offset[kX], &a.x, start, count);
      UNROLL for (int i = 0; i < kWidth; ++i) {
        const Real excess = exp(values[i] - of.shift) * of.factor - (start + i == id ? 1 : 0);
        values[i] = counts ? excess * weight : 0;
      }
      write_dx(values, dx, offset[kDx], &a.dx, start, count);
    }
    return;
  }

  // Pass 0 computes the means of dy * scale and of dy * scale * normalized x. Pass 1 writes dx.
  Real along_ones = 0;
  Real along_unit = 0;
  NO_UNROLL for (int pass = 0; pass < 2; ++pass) {
    Real sum = 0;
    Real products = 0;
    NO_UNROLL for (Index start = first; start < length; start += group * kWidth) {
      const int count = count_from(start, length);
      Real slopes[kWidth];
      Real scales[kWidth];
      read_x(values, x, offset[kX], &a.x, start, count);
      read_dy(slopes, dy, offset[kDy], &a.dy, start, count);
      read_scale(scales, scale_or_ids, 0, &a.scale, start, count);
      UNROLL for (int i = 0; i < kWidth; ++i) {
        const Real unit = (values[i] * of.prescale - of.shift - of.rest) * of.factor;
        const Real scaled = slopes[i] * scales[i];
        sum += i < count ? scaled : 0;
        products += i < count ? scaled * unit : 0;
        values[i] = (scaled - along_ones - unit * along_unit) * of.inverse_deviation;
        slopes[i] *= unit;
      }
      if (pass == 0) continue;
      write_dx(values, dx, offset[kDx], &a.dx, start, count);
      write_terms(slopes, terms_or_fault, offset[kOther], &a.terms, start, count);
    }
    if (pass > 0) break;
    if (kKind == kLayerNorm) along_ones = across(exchange, sum, group, true) / a.length;
    along_unit = across(exchange, products, group, true) / a.length;
  }
}

// Row statistics for softmax and the norms. A group of threads makes a few passes over one row, of
// which all but the first hit the cache. Real, kKind, kIsGradient, kWidth and each operand's read
// and write functions must be defined first.

enum { kSoftmax, kLogSoftmax, kCrossEntropy, kLayerNorm, kRmsNorm };

// All-reduce through shared memory: every thread gets the sum or the maximum over its group.
INLINE Real across(IN_SHARED Real* exchange, Real own, int group, bool adds) {
  const int member = THREAD & (group - 1);
  exchange[THREAD] = own;
  NO_UNROLL for (int upper = group / 2; upper > 0; upper /= 2) {
    BARRIER();
    if (member < upper) {
      const Real other = exchange[THREAD + upper];
      own = adds ? own + other : (other > own ? other : own);
      exchange[THREAD] = own;
    }
  }
  BARRIER();
  const Real all = exchange[THREAD - member];
  BARRIER();
  return all;
}

INLINE int count_from(Index start, Index length) {
  return length - start < kWidth ? (int)(length - start) : kWidth;
}

// Whether `own` is true on any thread of the block.
INLINE bool on_any_thread(IN_SHARED Real* exchange, bool own) {
  if (THREAD == 0) exchange[0] = 0;
  BARRIER();
  if (own) exchange[0] = 1;
  BARRIER();
  const bool found = exchange[0] != 0;
  BARRIER();
  return found;
}

// A row is normalized as (x * prescale - shift - rest) * factor. Softmax applies exp before
// `factor`.
typedef struct {
  Real prescale;  // a power of two that keeps a norm's squares from overflow and underflow
  Real shift;
  Real rest;
  Real factor;
  Real inverse_deviation;  // 1 / standard deviation of the row without `prescale`
} Statistics;

// This has barriers, so every thread of the block must call it, with length 0 if it has no row.
INLINE Statistics measure(IN_SHARED Real* exchange, GLOBAL char* x, Index offset,
                          CONSTANT Line* line, Index first, Index length, int group, Real eps) {
  Real values[kWidth];
  Real prescale = 1;
  Real shift = 0;
  Real rest = 0;
  Real factor = 1;
  Real inverse_deviation = 1;
  if (kKind >= kLayerNorm) {
    const bool is_double = sizeof(Real) == 8;
    const Real down = (Real)(is_double ? 0x1p-600 : 0x1p-80);
    const Real tiny = (Real)(is_double ? 0x1p-900 : 0x1p-100);
    Real variance = 0;
    NO_UNROLL for (int attempt = 0; attempt < 2; ++attempt) {
      shift = 0;
      // A large mean has a large rounding error, so the second pass computes the residual mean.
      NO_UNROLL for (int pass = kKind == kLayerNorm ? 0 : 1; pass < 2; ++pass) {
        Real sum = 0;
        Real squares = 0;
        NO_UNROLL for (Index start = first; start < length; start += group * kWidth) {
          const int count = count_from(start, length);
          read_x(values, x, offset, line, start, count);
          UNROLL for (int i = 0; i < kWidth; ++i) {
            const Real centred = i < count ? values[i] * prescale - shift : 0;
            sum += centred;
            squares += centred * centred;
          }
        }
        if (kKind == kLayerNorm) rest = across(exchange, sum, group, true) / length;
        if (pass == 0) {
          shift = rest;
        } else {
          variance = across(exchange, squares, group, true) / length - rest * rest;
        }
      }
      if (attempt > 0) break;
      if (length > 0 && !(variance >= lowest() && variance <= -lowest())) prescale = down;
      if (variance + eps < tiny && variance >= lowest() && shift > -1 && shift < 1)
        prescale = 1 / down;
      if (!on_any_thread(exchange, prescale != 1)) break;
    }
    // A constant row has variance 0, and its eps is not prescaled because that could underflow.
    factor = 1 / sqrt(variance <= 0 ? eps : variance + eps * prescale * prescale);
    inverse_deviation = variance <= 0 ? factor : factor * prescale;
  } else {
    Real largest = lowest();
    Real total = 0;
    NO_UNROLL for (Index start = first; start < length; start += group * kWidth) {
      const int count = count_from(start, length);
      read_x(values, x, offset, line, start, count);
      const Real before = largest;
      UNROLL for (int i = 0; i < kWidth; ++i) largest =
          i < count && values[i] > largest ? values[i] : largest;
      Real recent = 0;
      UNROLL for (int i = 0; i < kWidth; ++i) recent += i < count ? exp(values[i] - largest) : 0;
      total = total * exp(before - largest) + recent;
    }
    shift = across(exchange, largest, group, false);
    total = across(exchange, total * exp(largest - shift), group, true);
    if (kKind == kSoftmax || (kKind == kCrossEntropy && kIsGradient)) {
      factor = 1 / total;
    } else {
      rest = log(total);
    }
  }

  const Statistics found = {prescale, shift, rest, factor, inverse_deviation};
  return found;
}

// Helpers for softmax, the norms and cross-entropy. Real must be defined first.

// The largest element of a row so far, and the sum of exp(x - largest).
typedef struct {
  Real largest;
  Real total;
} Softmax;

// exp_of_difference for a term of a sum of at least 1, in which subnormals do not count.
INLINE Real exp_of_term(Real x) {
  return sizeof(Real) == 8 ? exp(x) : fast_exp2((f32)x * 1.44269504f);
}

// The largest element starts finite, so that -inf - largest is not NaN.
INLINE Softmax empty_softmax() {
  const Softmax empty = {
      sizeof(Real) == 8 ? (Real)from_f64(0xffefffffffffffff) : (Real)from_f32(0xff7fffff), 0};
  return empty;
}

INLINE Softmax softmax_of(const Real* values) {
  Softmax found = empty_softmax();
  UNROLL for (int i = 0; i < kHeld; ++i) found.largest = fmax(values[i], found.largest);
  UNROLL for (int i = 0; i < kHeld; ++i) found.total += exp_of_term(values[i] - found.largest);
  return found;
}

INLINE Softmax joined_softmax(Softmax a, Softmax b) {
  Softmax high = a.largest < b.largest ? b : a;
  const Softmax low = a.largest < b.largest ? a : b;
  high.total += low.total * exp_of_term(low.largest - high.largest);
  return high;
}

INLINE Softmax shuffled_softmax(Softmax own, int lanes) {
  const Softmax other = {SHUFFLE_XOR(own.largest, lanes), SHUFFLE_XOR(own.total, lanes)};
  return other;
}

// A power of two by which a row can be multiplied so that its squares neither overflow nor, unless
// eps hides them, underflow.
INLINE Real prescale_for(Real largest, Real eps) {
  const bool is_double = sizeof(Real) == 8;
  const Real tiny = (Real)(is_double ? 0x1p-900 : 0x1p-100);
  if (!(largest > (Real)0x1p40) && !(largest < (Real)0x1p-20 && eps < tiny)) return 1;
  const Real bounded = largest < tiny ? tiny : largest;
  if (is_double) {
    const u64 exponent = to_f64((f64)bounded) >> 52;
    return (Real)from_f64((exponent > 2045 ? 1 : 2046 - exponent) << 52);
  }
  const u64 exponent = to_f32((f32)bounded) >> 23;
  return (Real)from_f32((exponent > 253 ? 1 : 254 - exponent) << 23);
}

// Whether a row of cross-entropy counts. An id out of range is a fault.
INLINE bool is_counted(i64 id, i64 ignore_index, i64 classes, GLOBAL char* fault) {
  const bool is_valid = id >= 0 && id < classes;
  if (id != ignore_index && !is_valid) *(GLOBAL i32*)fault = kBadIndex;
  return id != ignore_index && is_valid;
}

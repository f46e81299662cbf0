// Runs before and after cuDNN's attention. Before, it validates the lengths, which cuDNN does not
// check. After, it zeroes the results of queries whose scores are all -inf, which cuDNN leaves
// unspecified. A mask can cause such scores, and so can an infinity in q or k.

enum { kResult, kBias, kQ, kBatch, kHead, kQuery };

typedef struct {
  u64 length_step;
  u64 key_batch_step;
  u64 key_head_step;
  u64 key_step;
  u64 empty_statistic;  // the bits of an f32
  Axes rows;            // before: one per batch entry; after: one per query
  Index is_after;
  Index has_length;
  Index has_bias;
  Index causal;
  Index has_statistics;
  Index queries;
  Index keys;
  Index group;  // the heads of q that share one of k
  Index depth;
  Index width;
  Index counts_apart;  // offset from the query lengths to the key lengths
} Arguments;

INLINE f32 element(GLOBAL char* tensor, i64 at) { return DECODE(((GLOBAL const u16*)tensor)[at]); }
INLINE bool is_minus_infinity(f32 value) { return bits_of_f32(value) == 0xff800000; }

// `other` is the int32 length buffers in the launch before, and the result in the launch after.
KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* lengths, GLOBAL char* bias_or_fault,
             GLOBAL char* other, GLOBAL char* statistics, GLOBAL char* q, GLOBAL char* k) {
  const Index row = (Index)BLOCK * kThreads + THREAD;
  if (row >= a.rows.count) return;
  Index offset[kOperands] = {0};
  locate(&a.rows, row, offset);
  i64 end =
      a.has_length ? ((GLOBAL const i64*)lengths)[offset[kBatch] * (i64)a.length_step] : a.keys;
  const bool valid = end >= 0 && end <= a.keys;
  if (!valid) end = 0;
  if (!a.is_after) {
    if (!valid) *(GLOBAL i32*)bias_or_fault = kBadIndex;
    ((GLOBAL i32*)other)[row] = (i32)a.queries;
    ((GLOBAL i32*)other)[row + a.counts_apart] = (i32)(end > 0 ? end : a.keys);
    return;
  }

  if (a.causal) end -= a.queries - 1 - offset[kQuery];
  // An infinite score leaves a result of NaN or 0, so no other row needs its scores computed again.
  const f32 result = element(other, offset[kResult]);
  const bool is_ordinary = result < 0 || result > 0;
  const i64 first_key = offset[kBatch] * (i64)a.key_batch_step +
                        (u32)offset[kHead] / (u32)a.group * (i64)a.key_head_step;
  NO_UNROLL for (i64 key = 0; key < end; ++key) {
    f32 score = a.has_bias ? element(bias_or_fault, offset[kBias] + key) : 0;
    if (is_minus_infinity(score)) continue;
    if (is_ordinary) return;
    NO_UNROLL for (Index i = 0; i < a.depth; ++i) score +=
        element(q, offset[kQ] + i) * element(k, first_key + key * (i64)a.key_step + i);
    if (!is_minus_infinity(score)) return;
  }
  if (a.has_statistics) ((GLOBAL f32*)statistics)[row] = from_f32(a.empty_statistic);
  NO_UNROLL for (Index i = 0; i < a.width; ++i)((GLOBAL u16*)other)[offset[kResult] + i] = 0;
}

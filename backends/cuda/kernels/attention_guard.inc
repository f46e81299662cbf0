// Runs before and after cuDNN's attention. Before, it validates the lengths, which cuDNN does not
// check. After, it zeroes the results of fully masked queries, which cuDNN leaves unspecified.

enum { kResult, kBias, kBatch, kQuery };

typedef struct {
  u64 length_step;
  u64 hidden;  // the bits of -inf
  Axes rows;   // before: one per batch entry; after: one per query
  Index is_after;
  Index has_length;
  Index has_bias;
  Index causal;
  Index has_statistics;
  Index queries;
  Index keys;
  Index width;
  Index counts_apart;  // offset from the query lengths to the key lengths
} Arguments;

// `other` is the int32 length buffers in the launch before, and the result in the launch after.
KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* lengths, GLOBAL char* bias_or_fault,
             GLOBAL char* other, GLOBAL char* statistics) {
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
  NO_UNROLL for (i64 key = 0; key < end; ++key) {
    if (!a.has_bias || ((GLOBAL const u16*)bias_or_fault)[offset[kBias] + key] != a.hidden) return;
  }
  if (a.has_statistics) ((GLOBAL f32*)statistics)[row] = 0;  // so that exp(-inf - it) is 0
  NO_UNROLL for (Index i = 0; i < a.width; ++i)((GLOBAL u16*)other)[offset[kResult] + i] = 0;
}

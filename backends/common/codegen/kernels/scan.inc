// cumsum, with one thread per chunk of the scanned axis. A launch either writes each chunk's total,
// or writes the running totals, starting from the sum of the earlier chunks. Offsets are in
// elements.

enum { kFrom, kTo, kTotal, kChunkIndex };
enum { kChunk = 32 };

typedef struct {
  u64 from_step;
  u64 to_step;
  u64 length;  // size of the scanned axis
  Axes chunks;
  Index only_totals;
} Arguments;

KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* from, GLOBAL char* to, GLOBAL char* workspace) {
  PLACE(from, 0);
  PLACE(to, 1);
  PLACE(workspace, 2);
  const Index position = (Index)BLOCK * kThreads + THREAD;
  if (position >= a.chunks.count) return;
  Index offset[kOperands] = {0};
  locate(&a.chunks, position, offset);
  GLOBAL Total* const totals = (GLOBAL Total*)workspace;
  const i64 left = (i64)a.length - (i64)offset[kChunkIndex] * kChunk;
  const Total before = a.only_totals || offset[kChunkIndex] == 0 ? 0 : totals[offset[kTotal] - 1];
  Total total = 0;
  NO_UNROLL for (i64 i = 0; i < kChunk && i < left; ++i) {
    total += fetch(from, offset[kFrom] + i * (i64)a.from_step);
    if (!a.only_totals) put(to, offset[kTo] + i * (i64)a.to_step, before + total);
  }
  if (a.only_totals) totals[offset[kTotal]] = total;
}

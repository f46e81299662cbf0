// index_add without atomics, on sorted indices. Real, kWidth, `fetch` and `put` must be defined
// first.
//
// The list is cut into chunks, so that a frequent index is not summed by one thread. A first launch
// sums the slices that each chunk starts with, if they continue an index. In the second, the thread
// of an index's first slice sums the rest of its own chunk, and then those partial sums.

enum { kFrom, kTo, kSlice, kPartial };
enum { kChunk = 64 };

typedef struct {
  u64 from_step;  // stride between source slices, in elements
  u64 to_step;
  u64 limit;
  u64 count;
  u64 partials;  // their offset in bytes from the items
  u64 slice_elements;
  Axes elements;
  Index sums_partials;
} Arguments;

KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* from, GLOBAL char* to, GLOBAL char* workspace,
             GLOBAL char* fault) {
  PLACE(from, 0);
  PLACE(to, 1);
  PLACE(workspace, 2);
  PLACE(fault, 3);
  const Index position = (Index)BLOCK * kThreads + THREAD;
  if (position >= a.elements.count) return;
  Index offset[kOperands] = {0};
  locate(&a.elements, position, offset);
  GLOBAL const Item* const items = (GLOBAL const Item*)workspace;
  // Chunk n has entry n - 1, since nothing continues into the first.
  GLOBAL Real* const partials = (GLOBAL Real*)(workspace + a.partials) + offset[kPartial];
  i64 at = a.sums_partials ? ((i64)offset[kSlice] + 1) * kChunk : offset[kSlice];
  const Item first = items[at];
  const bool continues = at > 0 && items[at - 1].key == first.key;
  if (continues != (a.sums_partials != 0)) return;
  if (index_in(first) >= a.limit) {
    *(GLOBAL i32*)fault = kBadIndex;
    return;
  }
  Real total[kWidth] = {0};
  Real term[kWidth];
  do {
    fetch(term, from, offset[kFrom] + items[at].place * (i64)a.from_step);
    UNROLL for (int i = 0; i < kWidth; ++i) total[i] += term[i];
  } while (++at % kChunk != 0 && at < (i64)a.count && items[at].key == first.key);
  if (a.sums_partials) {
    UNROLL for (int i = 0; i < kWidth; ++i) partials[offset[kSlice] * (i64)a.slice_elements + i] =
        total[i];
    return;
  }
  for (; at < (i64)a.count && items[at].key == first.key; at += kChunk) {
    UNROLL for (int i = 0; i < kWidth; ++i) total[i] +=
        partials[(at / kChunk - 1) * (i64)a.slice_elements + i];
  }
  const i64 place = offset[kTo] + (i64)index_in(first) * (i64)a.to_step;
  fetch(term, to, place);
  UNROLL for (int i = 0; i < kWidth; ++i) total[i] += term[i];
  put(to, place, total);
}

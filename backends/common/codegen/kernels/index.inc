// index_select and index_copy. Each thread copies up to 16 bytes of a slice. Offsets are in bytes.

enum { kFrom, kTo, kSlice };
enum { kSelect, kCopy, kResolve, kCopyResolved };

typedef struct {
  u64 limit;
  u64 picked_step;  // stride of the indexed axis
  u64 index_step;   // stride of the index tensor, in elements
  Axes pieces;
  Index task;
  Index bytes;
  Index holds_bools;
} Arguments;

KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* from, GLOBAL char* to, GLOBAL char* indices,
             GLOBAL char* fault) {
  PLACE(from, 0);
  PLACE(to, 1);
  PLACE(indices, 2);
  PLACE(fault, 3);
  const Index position = (Index)BLOCK * kThreads + THREAD;
  if (position >= a.pieces.count) return;
  Index offset[kOperands] = {0};
  locate(&a.pieces, position, offset);
  GLOBAL const i64* const list = (GLOBAL const i64*)indices;
  i64 index = list[offset[kSlice] * (i64)a.index_step];
  if ((u64)index >= a.limit) {
    if (a.task != kCopyResolved) *(GLOBAL i32*)fault = kBadIndex;
    index = a.task == kSelect ? 0 : -1;
  }

  // Among duplicate indices, all but the last become -1, so that no two threads write one address.
  if (a.task == kResolve) {
    NO_UNROLL for (Index later = position + 1; later < a.pieces.count; ++later) {
      if (list[later * (i64)a.index_step] == index) index = -1;
    }
    ((GLOBAL i64*)to)[position] = index;
    return;
  }
  if (index < 0) return;
  const i64 picked = index * (i64)a.picked_step;
  from += offset[kFrom] + (a.task == kSelect ? picked : 0);
  to += offset[kTo] + (a.task == kSelect ? 0 : picked);
  if (a.bytes == 16) {
    u32 words[4];
    load_16_bytes(words, from);
    store_16_bytes(words, to);
  } else {
    const u64 bits = load_bits(from, (int)a.bytes);
    store_bits(to, (int)a.bytes, a.holds_bools ? bits != 0 : bits);
  }
}

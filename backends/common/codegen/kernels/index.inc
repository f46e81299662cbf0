// index_select and index_copy. Each thread copies up to 16 bytes of a slice. Offsets are in bytes.

enum { kFrom, kTo, kSlice };
enum { kSelect, kCopy, kCopySorted };

typedef struct {
  u64 limit;
  u64 picked_step;  // stride of the indexed axis
  u64 index_step;   // stride of the index tensor, in elements
  u64 slice_step;   // of the source, where the indices are sorted
  u64 count;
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
  i64 index;
  if (a.task == kCopySorted) {
    // Of the slices that share an index, only the last is written.
    GLOBAL const Item* const item = (GLOBAL const Item*)indices + offset[kSlice];
    if ((u64)offset[kSlice] + 1 < a.count && item[1].key == item->key) return;
    index = (i64)index_in(*item);
    from += item->place * (i64)a.slice_step;
  } else {
    index = ((GLOBAL const i64*)indices)[offset[kSlice] * (i64)a.index_step];
  }
  if ((u64)index >= a.limit) {
    *(GLOBAL i32*)fault = kBadIndex;
    if (a.task != kSelect) return;
    index = 0;
  }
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

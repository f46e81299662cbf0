// index_add without atomics. The first launch builds a linked list of the slices that share an
// index. In the second, one thread per element sums each list. Real, `fetch` and `put` must be
// defined first.

enum { kFrom, kTo, kSlice };
enum { kNone = -1, kRun = 64 };

typedef struct {
  i64 target;  // the destination index at the head of a list, and kNone elsewhere
  i64 next;
} Link;

typedef struct {
  u64 limit;
  u64 index_step;
  u64 from_step;  // stride between source slices, in elements
  u64 to_step;
  Axes elements;  // in the linking launch, this covers only the slices
  Index is_linking;
} Arguments;

KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* from_or_indices, GLOBAL char* to_or_fault,
             GLOBAL char* workspace) {
  PLACE(from_or_indices, 0);
  PLACE(to_or_fault, 1);
  PLACE(workspace, 2);
  const Index position = (Index)BLOCK * kThreads + THREAD;
  if (position >= a.elements.count) return;
  GLOBAL Link* const links = (GLOBAL Link*)workspace;
  if (a.is_linking) {
    GLOBAL const i64* const list = (GLOBAL const i64*)from_or_indices;
    const i64 index = list[position * (i64)a.index_step];
    Link link = {index, kNone};
    if ((u64)index >= a.limit) {
      *(GLOBAL i32*)to_or_fault = kBadIndex;
      link.target = kNone;
    }
    // Iterate backwards, so that `next` ends up as the nearest later slice.
    for (Index other = a.elements.count; other-- > 0;) {
      if (list[other * (i64)a.index_step] != index) continue;
      if (other > position) link.next = other;
      if (other < position) link.target = kNone;
    }
    links[position] = link;
    return;
  }
  Index offset[kOperands] = {0};
  locate(&a.elements, position, offset);
  const i64 target = links[offset[kSlice]].target;
  if (target == kNone) return;
  const i64 place = offset[kTo] + target * (i64)a.to_step;
  Real total = fetch(to_or_fault, place);
  NO_UNROLL for (i64 slice = offset[kSlice]; slice != kNone;) {
    Real recent = 0;  // summing in chunks limits rounding error
    NO_UNROLL for (int i = 0; i < kRun && slice != kNone; ++i, slice = links[slice].next) recent +=
        fetch(from_or_indices, offset[kFrom] + slice * (i64)a.from_step);
    total += recent;
  }
  put(to_or_fault, place, total);
}

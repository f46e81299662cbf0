// A merge sort, with one thread per element and one launch per round. An element finds its position
// in the merged run by a binary search of the other run. Only the first `count` elements of a run
// are kept.

enum { kInput, kOutput, kLine, kPlace };
enum { kStart, kMerge, kFinish };

typedef struct {
  u64 flip;
  u64 length;  // size of the sorted axis
  u64 count;
  u64 run;  // the length of the sorted runs so far
  u64 input_step;
  Axes elements;
  Index task;
} Arguments;

// -0 and +0 get the same key, and NaN gets the largest.
INLINE u64 key_of(Element value) {
  const u64 sign = (u64)1 << 63;
  if (!kIsFloat) return (u64)(i64)value ^ sign;
  const u64 bits =
      sizeof(Element) == 8 ? bits_of_f64((f64)value) : (u64)bits_of_f32((f32)value) << 32;
  if (value != value) return ~(u64)0;
  return value < 0 ? ~bits : bits | sign;
}

KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* from, GLOBAL char* to) {
  PLACE(from, 0);
  PLACE(to, 1);
  const Index position = (Index)BLOCK * kThreads + THREAD;
  if (position >= a.elements.count) return;
  Index offset[kOperands] = {0};
  locate(&a.elements, position, offset);
  const i64 place = offset[kPlace];
  const i64 run = (i64)a.run;
  const i64 count = (i64)a.count;
  const i64 own = place & (run - 1);
  // The first runs are sorted by counting the elements that come before each.
  if (a.task == kStart) {
    const Item item = {key_of(fetch(from, offset[kInput])) ^ a.flip, place};
    i64 rank = 0;
    for (i64 other = -own; other < run - own && place + other < (i64)a.length; ++other) {
      const u64 key = key_of(fetch(from, offset[kInput] + other * (i64)a.input_step)) ^ a.flip;
      rank += key < item.key || (key == item.key && other < 0);
    }
    ((GLOBAL Item*)to)[offset[kLine] + place - own + rank] = item;
    return;
  }
  if (own >= count) return;
  GLOBAL const Item* const line = (GLOBAL const Item*)from + offset[kLine];
  const Item item = line[place];
  if (a.task == kFinish) {
    ((GLOBAL i64*)to)[offset[kOutput]] = item.place;
    return;
  }

  // For a stable sort, equal keys from the earlier run come first.
  const i64 other = (place - own) ^ run;
  i64 low = 0;
  i64 high = (i64)a.length - other < run ? (i64)a.length - other : run;
  high = high < count ? high : count;
  while (low < high) {
    const i64 middle = (low + high) / 2;
    const u64 key = line[other + middle].key;
    if (key < item.key || (key == item.key && other < place)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (own + low < count) ((GLOBAL Item*)to)[offset[kLine] + (place & -2 * run) + own + low] = item;
}

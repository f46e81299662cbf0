// A group of threads takes one row, a tile at a time, and holds the tile in registers: kSlots
// vectors of kWidth elements for each thread. Usually one tile is the whole row.
//
// If rows are misaligned, the block moves its rows through shared memory with aligned vectors, and
// the threads of a group take interleaved elements from there.
//
// With kIsRegular, all rows are aligned and contiguous, and the size of a group is a constant. They
// are also a whole number of vectors, unless kIsRagged, and the first kFullSlots are full for every
// thread.

enum { kStrided, kVectors, kStaged };
enum { kHeld = kSlots * kWidth, kWarps = kThreads / WARP };

typedef struct {
  Index step;
  Index access;
} Line;

typedef struct {
  u64 literal[kLiterals];
  Axes rows;
  Line line[kOperands];
  Index length;
  Index group_shift;  // log2 of the threads per row
  Index turns;        // the rows that each group takes
  Index is_interleaved;
  Index blocks;
} Arguments;

typedef struct {
  Index offset[kOperands];
  int group;
  int member;
  int block_rows;
  int local_row;
  bool is_active;  // a group beyond the last row only takes part in barriers and shuffles
} Position;

INLINE int group_shift(CONSTANT Arguments* a) {
  return kIsRegular ? kGroupShift : (int)a->group_shift;
}
INLINE bool is_interleaved(CONSTANT Arguments* a) { return !kIsRegular && a->is_interleaved; }
INLINE Line line_of(CONSTANT Arguments* a, int operand) {
  const Line vectors = {1, kVectors};
  return kIsRegular ? vectors : a->line[operand];
}

INLINE void find_row(Position* at, CONSTANT Arguments* a, Index first_row) {
  const Index left = a->rows.count - first_row;
  at->group = 1 << group_shift(a);
  at->member = THREAD & (at->group - 1);
  at->block_rows = left < kThreads >> group_shift(a) ? (int)left : kThreads >> group_shift(a);
  at->is_active = THREAD >> group_shift(a) < at->block_rows;
  at->local_row = at->is_active ? THREAD >> group_shift(a) : 0;
  UNROLL for (int i = 0; i < kOperands; ++i) at->offset[i] = 0;
  locate(&a->rows, first_row + at->local_row, at->offset);
}

// The first element of a slot, the distance between its elements, and their number.
INLINE Index column_of(CONSTANT Arguments* a, const Position* at, Index tile, int slot) {
  return tile + slot * kWidth * at->group + at->member * (is_interleaved(a) ? 1 : kWidth);
}
INLINE int spacing_of(CONSTANT Arguments* a, const Position* at) {
  return is_interleaved(a) ? at->group : 1;
}
INLINE int count_from(CONSTANT Arguments* a, const Position* at, Index column) {
  if (!at->is_active || column >= a->length) return 0;
  if (kIsRegular && !kIsRagged) return kWidth;
  const Index count = ((a->length - column - 1) >> (is_interleaved(a) ? group_shift(a) : 0)) + 1;
  return count < kWidth ? (int)count : kWidth;
}

// The same, except that with kIsRegular an idle group repeats a row, which saves branches.
INLINE int count_in(CONSTANT Arguments* a, const Position* at, int slot, Index column) {
  return slot < kFullSlots ? kWidth : count_from(a, at, column);
}

// The contiguous bytes of the block's rows in one tile. In shared memory they start at `lead`, so
// that they are aligned as in global memory.
typedef struct {
  GLOBAL char* aligned;
  int lead;
  int end;
  int own;  // where this thread's row starts in shared memory
} Span;

INLINE Span span_of(GLOBAL char* tensor, int operand, int size, CONSTANT Arguments* a,
                    const Position* at, Index tile) {
  const Index left = a->length - tile;
  const int length = left < kHeld * kThreads ? (int)left : kHeld * kThreads;
  GLOBAL char* const first =
      tensor + ((i64)at->offset[operand] + tile - at->local_row * length) * size;
  const int lead = (int)((u64)first % 16);
  const Span span = {first - lead, lead, lead + at->block_rows * length * size,
                     lead + at->local_row * length * size};
  return span;
}

// The first warp moves the elements at both ends that fill no vector.
INLINE void copy_span(char* to, const char* from, Span span, int size) {
  const int start = (span.lead + 15) / 16 * 16;
  const int stop = span.end / 16 * 16 > start ? span.end / 16 * 16 : start;
  NO_UNROLL for (int at = start + THREAD * 16; at < stop; at += kThreads * 16) {
    u32 words[4];
    load_16_bytes(words, from + at);
    store_16_bytes(words, to + at);
  }
  const int at = THREAD < 16 ? span.lead + THREAD * size : stop + (THREAD - 16) * size;
  if (THREAD < 32 && at < span.end && (THREAD >= 16 || at < start))
    store_bits(to + at, size, load_bits(from + at, size));
}

INLINE void read_tile(u32* words, GLOBAL char* tensor, int operand, int size, CONSTANT Arguments* a,
                      const Position* at, Index tile, IN_SHARED char* stage) {
  const int each = (kWidth * size + 3) / 4;
  const Line line = line_of(a, operand);
  UNROLL for (int i = 0; i < kSlots * each; ++i) words[i] = 0;
  if (line.access == kStaged) {
    const Span span = span_of(tensor, operand, size, a, at, tile);
    BARRIER();
    copy_span(stage, span.aligned, span, size);
    BARRIER();
    UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      const Index column = column_of(a, at, tile, slot);
      load_lanes(words + slot * each, stage + span.own + (column - tile) * size, size, kWidth,
                 at->group, count_from(a, at, column), false);
    }
    return;
  }
  UNROLL for (int slot = 0; slot < kSlots; ++slot) {
    const Index column = column_of(a, at, tile, slot);
    const int count = count_in(a, at, slot, column);
    if (kIsRegular) {
      // A slot that is not full loads the row's first vector, which saves a branch.
      load_lanes(words + slot * each,
                 tensor + ((i64)at->offset[operand] + (count == kWidth ? column : 0)) * size, size,
                 kWidth, 1, kWidth, true);
      if (count == kWidth || count == 0) continue;
      UNROLL for (int i = 0; i < each; ++i) words[slot * each + i] = 0;
    }
    if (count > 0)
      load_lanes(words + slot * each,
                 tensor + (at->offset[operand] + (i64)column * line.step) * size, size, kWidth,
                 (i64)line.step * spacing_of(a, at), count,
                 count == kWidth && line.access == kVectors);
  }
}

INLINE void write_tile(const u32* words, GLOBAL char* tensor, int operand, int size,
                       CONSTANT Arguments* a, const Position* at, Index tile,
                       IN_SHARED char* stage) {
  const int each = (kWidth * size + 3) / 4;
  const Line line = line_of(a, operand);
  if (line.access == kStaged) {
    const Span span = span_of(tensor, operand, size, a, at, tile);
    BARRIER();
    UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      const Index column = column_of(a, at, tile, slot);
      store_lanes(words + slot * each, stage + span.own + (column - tile) * size, size, kWidth,
                  at->group, count_from(a, at, column), false);
    }
    BARRIER();
    copy_span(span.aligned, stage, span, size);
    return;
  }
  UNROLL for (int slot = 0; slot < kSlots; ++slot) {
    const Index column = column_of(a, at, tile, slot);
    const int count = at->is_active ? count_in(a, at, slot, column) : 0;
    store_lanes(words + slot * each,
                tensor + (at->offset[operand] + (i64)column * line.step) * size, size, kWidth,
                (i64)line.step * spacing_of(a, at), count,
                count == kWidth && line.access == kVectors);
  }
}

// Adds up the block's groups, and writes one partial sum for each column.
INLINE void write_partial_sums(const ColumnSum* own, GLOBAL ColumnSum* partial,
                               CONSTANT Arguments* a, IN_SHARED char* stage) {
  enum { kRun = 16 };  // summing in chunks limits rounding error
  IN_SHARED ColumnSum* const sums = (IN_SHARED ColumnSum*)stage;
  const int groups = kThreads >> group_shift(a);
  Position at;
  at.group = 1 << group_shift(a);
  at.member = THREAD & (at.group - 1);
  BARRIER();
  UNROLL for (int i = 0; i < kHeld; ++i) {
    const Index column = column_of(a, &at, 0, i / kWidth) + i % kWidth * spacing_of(a, &at);
    if (column < a->length) sums[(THREAD >> group_shift(a)) * a->length + column] = own[i];
  }
  BARRIER();
  NO_UNROLL for (Index column = THREAD; column < a->length; column += kThreads) {
    ColumnSum total = 0;
    NO_UNROLL for (int first = 0; first < groups; first += kRun) {
      ColumnSum recent = 0;
      for (int i = first; i < groups && i < first + kRun; ++i)
        recent += sums[i * a->length + column];
      total += recent;
    }
    partial[column] = total;
  }
}

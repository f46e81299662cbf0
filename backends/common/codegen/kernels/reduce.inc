// A group of threads reduces the terms of one cell, in a deterministic order. A cell is one result
// if the innermost axis is reduced, and otherwise a slot (one vector) of results.

typedef struct {
  u64 literal[kLiterals];
  u64 divisor;
  Row row;
  Axes cells;
  Axes terms;
  Index reduces_row;
  Index group;         // threads per cell, a power of two
  Index member_shift;  // bit offset, in the thread index, of the position within the group
  Index cell_shift;    // bit offset, in the thread index, of the cell
  Index block_cells;
  Index part_blocks;
  Index parts;
  Index part_stride;
  Index is_last;  // if not, each part writes partial totals for another pass
} Arguments;

enum { kResult = kOperands - 1 };

KERNEL ENTRY(BY_VALUE(Arguments) a, BUFFER_PARAMETERS) {
  PLACE_BUFFERS;
  SHARED Total exchange[kWidth][kThreads];
  const Index member = (THREAD >> a.member_shift) & (a.group - 1);
  const Index part = (Index)BLOCK / a.part_blocks;
  const Index cell = ((Index)BLOCK - part * a.part_blocks) * a.block_cells +
                     ((THREAD >> a.cell_shift) & (a.block_cells - 1));
  const bool active = cell < a.cells.count;

  Total total[kWidth];
  UNROLL for (int i = 0; i < kWidth; ++i) total[i] = identity();
  Index corner[kOperands] = {0};
  int count = 0;
  if (active) {
    count = count_in(&a.row, locate(&a.cells, cell, corner));
    NO_UNROLL for (Index term = part * a.group + member; term < a.terms.count;
                   term += a.parts * a.group) {
      Index offset[kOperands];
      UNROLL for (int i = 0; i < kOperands; ++i) offset[i] = corner[i];
      const Index slot = locate(&a.terms, term, offset);
      if (a.reduces_row) count = count_in(&a.row, slot);
      Total value[kWidth];
      Words words = {0};
      load_slot(&words, &a.row, offset, kWidth, count, BUFFERS);
      finish_slot(&words, a.literal, &a.row, offset, kWidth, count, BUFFERS, value);
      UNROLL for (int i = 0; i < kWidth; ++i) {
        if (i < count) total[i] = combine(total[i], value[i]);
      }
    }
  }

  if (a.reduces_row) {
    UNROLL for (int i = 1; i < kWidth; ++i) total[0] = combine(total[0], total[i]);
    count = 1;
  }
  // A binary tree: through shared memory between warps, and with shuffles within one.
  const int results = a.reduces_row ? 1 : kWidth;
  Index upper = a.group / 2;
  NO_UNROLL for (; upper << a.member_shift >= WARP; upper /= 2) {
    UNROLL for (int i = 0; i < kWidth; ++i) {
      if (i < results && member >= upper && member < 2 * upper) exchange[i][THREAD] = total[i];
    }
    BARRIER();
    UNROLL for (int i = 0; i < kWidth; ++i) {
      if (i < results && member < upper)
        total[i] = combine(total[i], exchange[i][THREAD + (upper << a.member_shift)]);
    }
  }
  NO_UNROLL for (; upper > 0; upper /= 2) {
    UNROLL for (int i = 0; i < kWidth; ++i) {
      if (i < results)
        total[i] = combine(total[i], SHUFFLE_XOR(total[i], (int)(upper << a.member_shift)));
    }
  }

  if (!active || member > 0) return;
  const i64 first = corner[kResult] + (i64)part * a.part_stride;
  if (!a.is_last && count == kWidth && a.row.step[kResult] == 1 && first % kWidth == 0) {
    u32 words[kWidth * sizeof(Total) / 4] = {0};
    UNROLL for (int i = 0; i < kWidth; ++i)
        set_lane(words, sizeof(Total), i, bits_of_total(total[i]));
    store_lanes(words, RESULT + first * sizeof(Total), sizeof(Total), kWidth, 1, count, true);
    return;
  }
  UNROLL for (int i = 0; i < kWidth; ++i) {
    const i64 at = first + (i64)i * a.row.step[kResult];
    if (i < count) store_total(RESULT, at, total[i], a.is_last, a.divisor);
  }
}

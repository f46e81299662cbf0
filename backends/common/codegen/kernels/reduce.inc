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
  Index parts;  // if more than 1, each part writes partial totals for another pass
  Index part_stride;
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
      visit(a.literal, &a.row, offset, count, BUFFERS, value);
      UNROLL for (int i = 0; i < kWidth; ++i) {
        if (i < count) total[i] = combine(total[i], value[i]);
      }
    }
  }

  if (a.reduces_row) {
    UNROLL for (int i = 1; i < kWidth; ++i) total[0] = combine(total[0], total[i]);
    count = 1;
  }
  UNROLL for (int i = 0; i < kWidth; ++i) {
    if (i < count) exchange[i][THREAD] = total[i];
  }
  NO_UNROLL for (Index upper = a.group / 2; upper > 0; upper /= 2) {
    BARRIER();
    const int partner = THREAD + (int)(upper << a.member_shift);
    NO_UNROLL for (int i = 0; member < upper && i < count; ++i) exchange[i][THREAD] =
        combine(exchange[i][THREAD], exchange[i][partner]);
  }

  NO_UNROLL for (int i = 0; active && member == 0 && i < count; ++i) {
    const i64 at = corner[kResult] + (i64)i * a.row.step[kResult] + (i64)part * a.part_stride;
    store_total(RESULT, at, exchange[i][THREAD], a.parts == 1, a.divisor);
  }
}

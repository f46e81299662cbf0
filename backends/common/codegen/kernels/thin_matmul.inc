// An f32 matrix with few rows times f16 or bf16 weights, which are converted as they are read. A
// block computes kRows rows of a few columns. Its threads are laid out along the weights'
// contiguous axis, so that loads coalesce, and the threads that share a column split K.

enum { kRows = 4, kRun = 32 };

typedef struct {
  Axes batch;
  Index rows;
  Index columns;
  Index depth;
  Index left_row;  // this and the next five fields are strides
  Index left_depth;
  Index right_depth;
  Index right_column;
  Index result_row;
  Index result_column;
  Index depth_is_inner;
  Index row_blocks;
  Index column_blocks;
} Arguments;

KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* left, GLOBAL char* right, GLOBAL char* result) {
  PLACE(left, 0);
  PLACE(right, 1);
  PLACE(result, 2);
  SHARED f32 partial[kRows][kThreads];
  const int parts = a.depth_is_inner ? 32 : 8;
  const int part = a.depth_is_inner ? THREAD % 32 : THREAD / 32;
  const Index column = (Index)BLOCK % a.column_blocks * (kThreads / parts) +
                       (a.depth_is_inner ? THREAD / 32 : THREAD % 32);
  const Index first_row = (Index)BLOCK / a.column_blocks % a.row_blocks * kRows;
  Index offset[kOperands] = {0};
  locate(&a.batch, (Index)BLOCK / a.column_blocks / a.row_blocks, offset);
  GLOBAL const f32* const rows = (GLOBAL const f32*)left + offset[0] + first_row * a.left_row;

  // K is summed in chunks of kRun terms, which limits rounding error.
  f32 total[kRows] = {0};
  NO_UNROLL for (Index k = part; column < a.columns && k < a.depth;) {
    f32 recent[kRows] = {0};
    for (int term = 0; term < kRun && k < a.depth; ++term, k += parts) {
      const f32 weight = fetch(right, offset[1] + k * a.right_depth + column * a.right_column);
      UNROLL for (int i = 0; i < kRows; ++i) {
        if (first_row + i < a.rows) recent[i] += rows[i * a.left_row + k * a.left_depth] * weight;
      }
    }
    UNROLL for (int i = 0; i < kRows; ++i) total[i] += recent[i];
  }
  UNROLL for (int i = 0; i < kRows; ++i) partial[i][THREAD] = total[i];
  BARRIER();

  // The first kRows threads of each column reduce the partial sums, one row each.
  if (part >= kRows || first_row + part >= a.rows || column >= a.columns) return;
  const int step = a.depth_is_inner ? 1 : 32;
  f32 sum = 0;
  for (int i = 0; i < parts; ++i) sum += partial[part][THREAD + (i - part) * step];
  ((GLOBAL f32*)result)[offset[2] + (first_row + part) * a.result_row + column * a.result_column] =
      sum;
}

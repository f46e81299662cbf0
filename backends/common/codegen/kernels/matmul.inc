// Tiled matmul for any strides. A block computes one tile of the result, and each thread kShare x
// kShare elements of it.

enum { kTile = 64, kDepth = 16, kShare = 4, kSpread = kTile / kShare };

typedef struct {
  Index size;  // M or N
  Index tiles;
  Index stride;
  Index depth_stride;
  Index depth_is_inner;  // K has the smaller stride, so loads coalesce along K
  Index result_stride;
} Side;

typedef struct {
  Axes batch;
  Side left;
  Side right;
  Index depth;
  Index run;  // K is summed in chunks of this size, which limits rounding error
} Arguments;

INLINE void fill(IN_SHARED Total (*tile)[kTile + 1], GLOBAL const char* matrix, CONSTANT Side* side,
                 Index first, Index first_term, Index depth) {
  UNROLL for (int pass = 0; pass < kTile * kDepth / kThreads; ++pass) {
    const int i = pass * kThreads + THREAD;
    const int place = side->depth_is_inner ? i / kDepth : i % kTile;
    const int term = side->depth_is_inner ? i % kDepth : i / kTile;
    Total value = 0;
    if (first + place < side->size && first_term + term < depth)
      value =
          fetch(matrix, (first + place) * side->stride + (first_term + term) * side->depth_stride);
    tile[term][place] = value;
  }
}

KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* left, GLOBAL char* right, GLOBAL char* result) {
  PLACE(left, 0);
  PLACE(right, 1);
  PLACE(result, 2);
  SHARED Total left_tile[kDepth][kTile + 1];
  SHARED Total right_tile[kDepth][kTile + 1];
  const Index first_column = (Index)BLOCK % a.right.tiles * kTile;
  const Index first_row = (Index)BLOCK / a.right.tiles % a.left.tiles * kTile;
  Index offset[kOperands] = {0};
  locate(&a.batch, (Index)BLOCK / a.right.tiles / a.left.tiles, offset);
  const int row = THREAD / kSpread;
  const int column = THREAD % kSpread;
  const bool has_results = first_row + row < a.left.size && first_column + column < a.right.size;

  Total total[kShare * kShare] = {0};
  NO_UNROLL for (Index start = 0; start < a.depth; start += a.run) {
    Total recent[kShare * kShare] = {0};
    NO_UNROLL for (Index k = start; k < start + a.run && k < a.depth; k += kDepth) {
      fill(left_tile, left + (i64)offset[0] * kElementBytes, &a.left, first_row, k, a.depth);
      fill(right_tile, right + (i64)offset[1] * kElementBytes, &a.right, first_column, k, a.depth);
      BARRIER();
      for (int term = 0; has_results && term < kDepth; ++term) {
        UNROLL for (int i = 0; i < kShare * kShare; ++i) {
          recent[i] += left_tile[term][row + i / kShare * kSpread] *
                       right_tile[term][column + i % kShare * kSpread];
        }
      }
      BARRIER();
    }
    UNROLL for (int i = 0; i < kShare * kShare; ++i) total[i] += recent[i];
  }

  UNROLL for (int i = 0; i < kShare * kShare; ++i) {
    const Index m = first_row + row + i / kShare * kSpread;
    const Index n = first_column + column + i % kShare * kSpread;
    if (m < a.left.size && n < a.right.size)
      put(result, offset[2] + m * a.left.result_stride + n * a.right.result_stride, total[i]);
  }
}

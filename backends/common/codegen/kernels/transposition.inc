// A pointwise chain with inputs that are contiguous across the result's rows. Those are read along
// their own rows into a tile in shared memory, so that all global accesses coalesce.

// Beyond the operands, the offsets have a tile's first column and its first row.
enum { kColumn = kOperands - 2, kRow = kOperands - 1 };

// How the threads walk a tile's lines. For narrow elements, each line can start at the sector
// before it, so that no two requests share a sector.
typedef struct {
  Index pitch;
  Index count;       // of the places, with the gaps between lines
  Index shift_mask;  // the elements of a sector less 1, or 0
} Walk;

typedef struct {
  u64 literal[kLiterals];
  Row row;
  Axes tiles;
  Index column_stride[kOperands];
  Index row_stride[kOperands];
  Index columns;
  Index rows;
  Index tile_columns;
  Index tile_rows;
  Walk reading;
  Walk writing;
} Arguments;

// Returns the element's place in the tile, or -1 if it is outside. The odd pitch avoids bank
// conflicts.
INLINE int place_of(CONSTANT Arguments* a, const Index* corner, int column, int row,
                    Index* offset) {
  UNROLL for (int i = 0; i < kOperands; ++i) offset[i] =
      corner[i] + column * a->column_stride[i] + row * a->row_stride[i];
  const bool is_inside = column >= 0 && column < a->tile_columns && row >= 0 &&
                         row < a->tile_rows && offset[kColumn] < a->columns &&
                         offset[kRow] < a->rows;
  return is_inside ? column * ((int)a->tile_rows | 1) + row : -1;
}

KERNEL ENTRY(BY_VALUE(Arguments) a, BUFFER_PARAMETERS) {
  PLACE_BUFFERS;
  SHARED Tiles tiles;
  Index corner[kOperands] = {0};
  locate(&a.tiles, (Index)BLOCK, corner);
  Index offset[kOperands];
  for (int number = THREAD; number < a.reading.count; number += kThreads) {
    RECONVERGED();
    const int column = number / (int)a.reading.pitch;
    const Index shift = (corner[kRead] + column * a.column_stride[kRead]) & a.reading.shift_mask;
    const int at = place_of(&a, corner, column, number % (int)a.reading.pitch - (int)shift, offset);
    if (at >= 0) stage(&tiles, at, offset, BUFFERS);
  }
  BARRIER();
  NO_UNROLL for (int number = THREAD; number < a.writing.count; number += kThreads) {
    RECONVERGED();
    const int row = number / (int)a.writing.pitch;
    const Index shift = (corner[kWritten] + row * a.row_stride[kWritten]) & a.writing.shift_mask;
    const int at = place_of(&a, corner, number % (int)a.writing.pitch - (int)shift, row, offset);
    if (at < 0) continue;
    Words words = {0};
    unstage(&words, &tiles, at);
    load_slot(&words, &a.row, offset, 1, 1, BUFFERS);
    finish_slot(&words, a.literal, &a.row, offset, 1, 1, BUFFERS);
  }
}

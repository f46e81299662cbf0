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

// With kSide, a tile is a square of that side, and the pitches are constants too.
INLINE int or_constant(Index value, int known) { return kSide > 0 ? known : (int)value; }

// Returns the element's place in the tile, or -1 if it is outside. The odd pitch avoids bank
// conflicts.
INLINE int place_of(CONSTANT Arguments* a, const Index* corner, int column, int row,
                    Index* offset) {
  UNROLL for (int i = 0; i < kOperands; ++i) offset[i] =
      corner[i] + column * a->column_stride[i] + row * a->row_stride[i];
  const int rows = or_constant(a->tile_rows, kSide);
  const bool is_inside = ((u32)column < (u32)or_constant(a->tile_columns, kSide)) &
                         ((u32)row < (u32)rows) & (offset[kColumn] < a->columns) &
                         (offset[kRow] < a->rows);
  return is_inside ? column * (rows | 1) + row : -1;
}

KERNEL ENTRY(BY_VALUE(Arguments) a, BUFFER_PARAMETERS) {
  PLACE_BUFFERS;
  SHARED Tiles tiles;
  Index corner[kOperands] = {0};
  locate(&a.tiles, (Index)BLOCK, corner);
  Index offset[kOperands];
  const u32 read_pitch = or_constant(a.reading.pitch, kReadPitch);
  const int reads = or_constant(a.reading.count, kReadPitch * kSide);
  // Each turn loads kBatch elements before it stores any, so that the loads overlap.
  NO_UNROLL for (int first = THREAD; first < reads; first += kBatch * kThreads) {
    Words words[kBatch] = {{0}};
    int at[kBatch];
    UNROLL for (int i = 0; i < kBatch; ++i) {
      RECONVERGED();
      const u32 number = first + i * kThreads;
      const int column = (int)(number / read_pitch);
      const Index shift = (corner[kRead] + column * a.column_stride[kRead]) &
                          or_constant(a.reading.shift_mask, kReadMask);
      at[i] = place_of(&a, corner, column, (int)(number % read_pitch) - (int)shift, offset);
      if (at[i] >= 0) load_staged(&words[i], offset, BUFFERS);
    }
    UNROLL for (int i = 0; i < kBatch; ++i) {
      RECONVERGED();
      if (at[i] >= 0) stage(&tiles, at[i], &words[i]);
    }
  }
  BARRIER();
  const u32 write_pitch = or_constant(a.writing.pitch, kWritePitch);
  const int writes = or_constant(a.writing.count, kWritePitch * kSide);
  NO_UNROLL for (int first = THREAD; first < writes; first += kBatch * kThreads) {
    UNROLL for (int i = 0; i < kBatch; ++i) {
      RECONVERGED();
      const u32 number = first + i * kThreads;
      const int row = (int)(number / write_pitch);
      const Index shift = (corner[kWritten] + row * a.row_stride[kWritten]) &
                          or_constant(a.writing.shift_mask, kWriteMask);
      const int at = place_of(&a, corner, (int)(number % write_pitch) - (int)shift, row, offset);
      if (at < 0) continue;
      Words words = {0};
      unstage(&words, &tiles, at);
      load_slot(&words, &a.row, offset, 1, 1, BUFFERS);
      finish_slot(&words, a.literal, &a.row, offset, 1, 1, BUFFERS);
    }
  }
}

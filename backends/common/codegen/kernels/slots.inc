// The innermost loop is split into slots of up to kWidth elements. A thread processes one slot at a
// time.
//
// With kIsRegular, every slot is full, and each operand is an aligned vector or, if its bit is set
// in kUniform, one element. Loads then have no branches around them, and so they overlap.

typedef struct {
  Index long_slots;  // this many slots have long_count elements, and the rest short_count
  Index long_count;
  Index short_count;
  Index step[kOperands];     // stride between the elements of a slot
  Index aligned[kOperands];  // whether a full slot can use vector loads and stores
} Row;

INLINE int count_in(CONSTANT Row* row, Index slot) {
  if (kIsRegular) return kWidth;
  return (int)(slot < row->long_slots ? row->long_count : row->short_count);
}

INLINE Index step_of(CONSTANT Row* row, int operand) {
  return kIsRegular ? 1 - (kUniform >> operand & 1) : row->step[operand];
}

INLINE bool is_whole(CONSTANT Row* row, int operand, int width, int count) {
  return width == 1 ||
         (kIsRegular ? step_of(row, operand) != 0 : count == width && row->aligned[operand]);
}

// The innermost loop is cut into slots of up to kWidth elements, and a thread takes one at a time.

typedef struct {
  Index long_slots;  // the first so many have long_count elements, and the rest short_count
  Index long_count;
  Index short_count;
  Index step[kOperands];     // between the elements of a slot
  Index aligned[kOperands];  // a full slot may be moved as a whole
} Row;

INLINE int count_in(CONSTANT Row* row, Index slot) {
  return (int)(slot < row->long_slots ? row->long_count : row->short_count);
}

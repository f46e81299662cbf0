// The innermost loop is split into slots of up to kWidth elements. A thread processes one slot at a
// time.

typedef struct {
  Index long_slots;  // this many slots have long_count elements, and the rest short_count
  Index long_count;
  Index short_count;
  Index step[kOperands];     // stride between the elements of a slot
  Index aligned[kOperands];  // whether a full slot can use vector loads and stores
} Row;

INLINE int count_in(CONSTANT Row* row, Index slot) {
  return (int)(slot < row->long_slots ? row->long_count : row->short_count);
}

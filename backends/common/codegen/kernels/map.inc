// A thread loads all its slots before it computes any, to keep more loads in flight.

typedef struct {
  u64 literal[kLiterals];
  Row row;
  Axes slots;
  Index is_scalar;  // a slot is one element, because some operand does not suit vectors
} Arguments;

INLINE void run_slots(CONSTANT Arguments* a, Index first, int slots, int width, BUFFER_PARAMETERS) {
  Words words[kMostSlots] = {{0}};
  Index offset[kMostSlots][kOperands] = {{0}};
  int count[kMostSlots] = {0};
  UNROLL for (int i = 0; i < slots; ++i) {
    const Index position = (first * slots + i) * kThreads + THREAD;
    if (position >= a->slots.count) continue;
    count[i] = count_in(&a->row, locate(&a->slots, position, offset[i]));
    load_slot(&words[i], &a->row, offset[i], width, count[i], BUFFERS);
  }
  UNROLL for (int i = 0; i < slots; ++i) {
    if (count[i] > 0)
      finish_slot(&words[i], a->literal, &a->row, offset[i], width, count[i], BUFFERS);
  }
}

KERNEL ENTRY(BY_VALUE(Arguments) a, BUFFER_PARAMETERS) {
  PLACE_BUFFERS;
  if (a.is_scalar) {
    run_slots(&a, (Index)BLOCK, kScalarSlots, 1, BUFFERS);
  } else {
    run_slots(&a, (Index)BLOCK, kVectorSlots, kWidth, BUFFERS);
  }
}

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
    const bool is_inside = position < a->slots.count;
    if (!is_inside && !kIsRegular) continue;
    // A thread beyond the end loads the first slot, which saves a branch.
    const int found = count_in(&a->row, locate(&a->slots, is_inside ? position : 0, offset[i]));
    load_slot(&words[i], &a->row, offset[i], width, found, BUFFERS);
    count[i] = is_inside ? found : 0;
  }
  UNROLL for (int i = 0; i < slots; ++i) {
    if (count[i] > 0)
      finish_slot(&words[i], a->literal, &a->row, offset[i], width, count[i], BUFFERS);
  }
}

KERNEL ENTRY(BY_VALUE(Arguments) a, BUFFER_PARAMETERS) {
  PLACE_BUFFERS;
  if (!kIsRegular && a.is_scalar) {
    run_slots(&a, (Index)BLOCK, kScalarSlots, 1, BUFFERS);
  } else {
    run_slots(&a, (Index)BLOCK, kVectorSlots, kWidth, BUFFERS);
  }
}

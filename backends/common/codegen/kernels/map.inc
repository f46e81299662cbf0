typedef struct {
  u64 literal[kLiterals];
  Row row;
  Axes slots;
} Arguments;

KERNEL ENTRY(BY_VALUE(Arguments) a, BUFFER_PARAMETERS) {
  PLACE_BUFFERS;
  const Index position = (Index)BLOCK * kThreads + THREAD;
  if (position >= a.slots.count) return;
  Index offset[kOperands] = {0};
  const int count = count_in(&a.row, locate(&a.slots, position, offset));
  visit(a.literal, &a.row, offset, count, BUFFERS);
}

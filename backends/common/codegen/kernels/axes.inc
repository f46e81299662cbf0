// Maps a linear position in a loop nest to operand offsets. Index and kOperands must be defined
// first.

typedef struct {
  Index size;
  Index multiplier;  // multiplier and shift give a fast division by `size`
  Index shift;
  Index stride[kOperands];
} Axis;

typedef struct {
  Index count;
  Index rank;    // at least 1
  Axis axis[8];  // the innermost first
} Axes;

INLINE Index quotient(Index position, CONSTANT Axis* axis) {
  if (sizeof(Index) == 8) return position / axis->size;
  return (multiply_high((u32)position, (u32)axis->multiplier) + (u32)position) >> axis->shift;
}

// Adds each operand's offset at `position` to `offset`, and returns the innermost axis's index.
INLINE Index locate(CONSTANT Axes* axes, Index position, Index* offset) {
  Index innermost = position;
  int at = 0;
  NO_UNROLL for (; at + 1 < axes->rank; ++at) {
    const Index rest = quotient(position, &axes->axis[at]);
    const Index place = position - rest * axes->axis[at].size;
    UNROLL for (int i = 0; i < kOperands; ++i) offset[i] += place * axes->axis[at].stride[i];
    if (at == 0) innermost = place;
    position = rest;
  }
  UNROLL for (int i = 0; i < kOperands; ++i) offset[i] += position * axes->axis[at].stride[i];
  return innermost;
}

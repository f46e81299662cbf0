// Maps a linear position in a loop nest to operand offsets. Index, kOperands and kRank must be
// defined first. kRank is at least the number of loops, or else 0.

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

// Takes the innermost of the remaining axes off `position`, and returns the index along it.
INLINE Index peel(CONSTANT Axis* axis, Index* position, Index* offset) {
  const Index rest = quotient(*position, axis);
  const Index place = *position - rest * axis->size;
  UNROLL for (int i = 0; i < kOperands; ++i) offset[i] += place * axis->stride[i];
  *position = rest;
  return place;
}

// Adds each operand's offset at `position` to `offset`, and returns the innermost axis's index.
INLINE Index locate(CONSTANT Axes* axes, Index position, Index* offset) {
  Index innermost = position;
  int at = 0;
  UNROLL for (; at + 1 < kRank; ++at) {
    const Index place = peel(&axes->axis[at], &position, offset);
    if (at == 0) innermost = place;
  }
  NO_UNROLL for (; kRank == 0 && at + 1 < axes->rank; ++at) {
    const Index place = peel(&axes->axis[at], &position, offset);
    if (at == 0) innermost = place;
  }
  UNROLL for (int i = 0; i < kOperands; ++i) offset[i] += position * axes->axis[at].stride[i];
  return innermost;
}

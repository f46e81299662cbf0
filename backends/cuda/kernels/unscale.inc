// A multi-tensor unscale: divides flat tensors of one dtype by the loss scale, and clears a flag if
// any result is not finite.

enum { kWidth = 16 / kSize, kBlockElements = kThreads * kWidth * kSlots };

typedef struct {
  const char* input;
  char* output;
  i64 count;
  i64 first_block;
} Gradient;

typedef struct {
  const f32* scale;
  u8* finite;
  i64 count;
  Gradient gradient[kMostGradients];
} Arguments;

KERNEL ENTRY(BY_VALUE(Arguments) a) {
  int found = 0;
  NO_UNROLL for (int end = (int)a.count; end - found > 1;) {
    const int middle = (found + end) / 2;
    if (a.gradient[middle].first_block <= BLOCK) {
      found = middle;
    } else {
      end = middle;
    }
  }
  const Gradient gradient = a.gradient[found];
  const i64 start = (BLOCK - gradient.first_block) * kBlockElements;
  const i64 rest = gradient.count - start;
  const bool whole =
      rest >= kBlockElements && ((u64)gradient.input | (u64)gradient.output) % 16 == 0;
  const int length = rest < kBlockElements ? (int)rest : kBlockElements;

  u32 words[kSlots][4] = {{0}};
  int first[kSlots];
  int count[kSlots];
  UNROLL for (int slot = 0; slot < kSlots; ++slot) {
    first[slot] = slot * kThreads * kWidth + (whole ? THREAD * kWidth : THREAD);
    count[slot] = whole ? kWidth : (length - first[slot] + kThreads - 1) / kThreads;
    load_lanes(words[slot], gradient.input + (start + first[slot]) * kSize, kSize, kWidth, kThreads,
               count[slot], whole);
  }

  // Nearly every scale is a power of two, whose reciprocal is exact.
  const f32 scale = *a.scale;
  const bool exact = (bits_of_f32(scale) & 0x7fffff) == 0;
  const Lane reciprocal = 1 / (Lane)scale;
  bool finite = true;
  UNROLL for (int slot = 0; slot < kSlots; ++slot) {
    u32 results[4] = {0};
    UNROLL for (int i = 0; i < kWidth; ++i) {
      const Lane scaled = DECODE(lane(words[slot], kSize, i));
      const u64 bits = ENCODE(exact ? scaled * reciprocal : scaled / scale);
      set_lane(results, kSize, i, bits);
      if (i < count[slot] && !isfinite(DECODE(bits))) finite = false;
    }
    store_lanes(results, gradient.output + (start + first[slot]) * kSize, kSize, kWidth, kThreads,
                count[slot], whole);
  }
  if (!finite) *a.finite = 0;
}

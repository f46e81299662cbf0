// Block-quantized weights, read where they lie, eight at a time. A block is aligned to two bytes.
// With kRows, a warp multiplies one row of the weights by so many rows of x. With none, each thread
// dequantizes eight weights.

enum { kQ8 = 1, kQ4, kQ5, kQ4K, kQ6K, kNBits4, kNBits8 };  // as BlockFormat numbers them

typedef struct {
  i64 runs;  // of eight weights, in one of their rows
  i64 weight_rows;
  i64 weight_step;  // in bytes
  i64 rows;
  i64 x_step;
  i64 result_row;
  i64 result_column;
} Arguments;

INLINE u32 pair_at(GLOBAL const char* block, int at) { return (u32)load_bits(block + at, 2); }
INLINE f32 half_at(GLOBAL const char* block, int at) { return from_f16(pair_at(block, at)); }
INLINE i32 byte_at(GLOBAL const char* block, int at) { return (i32)load_bits(block + at, 1); }

// The same field of eight bytes.
INLINE void read_fields(i32* fields, GLOBAL const char* block, int at, int shift, int width) {
  UNROLL for (int i = 0; i < 8; i += 2) {
    const u32 pair = pair_at(block, at + i) >> shift;
    fields[i] = pair & ((1 << width) - 1);
    fields[i + 1] = pair >> 8 & ((1 << width) - 1);
  }
}

INLINE f32 six_bits(GLOBAL const char* block, int group, int which) {
  const i32 own = byte_at(block, 4 + 4 * which + group % 4);
  return (f32)(group < 4 ? own & 63
                         : (byte_at(block, 8 + group) >> 4 * which & 15) | own >> 6 << 4);
}

INLINE void read_run(f32* weights, GLOBAL const char* row, u32 run) {
  GLOBAL const char* const block = row + (i64)(run / (kElements / 8)) * kBytes;
  const int first = run % (kElements / 8) * 8;
  i32 levels[8];
  i32 high[8];
  f32 scale = half_at(block, kFormat == kQ6K ? 208 : 0);
  f32 minimum = 0;
  if (kFormat == kQ8) {
    read_fields(levels, block, 2 + first, 0, 8);
    UNROLL for (int i = 0; i < 8; ++i) levels[i] = (i8)levels[i];
  } else if (kFormat == kQ4 || kFormat == kQ5) {
    read_fields(levels, block, (kFormat == kQ4 ? 2 : 6) + first % 16, first / 16 * 4, 4);
    const i32 fifths = kFormat == kQ5 ? byte_at(block, 2 + first / 8) : 0;
    UNROLL for (int i = 0; i < 8; ++i) levels[i] +=
        kFormat == kQ4 ? -8 : (fifths >> i & 1) * 16 - 16;
  } else if (kFormat == kNBits4 || kFormat == kNBits8) {
    if (kFormat == kNBits4) read_fields(levels, block, 4 + first % 16, first / 16 * 4, 4);
    if (kFormat == kNBits8) read_fields(levels, block, 4 + first, 0, 8);
    const i32 zero = (i8)byte_at(block, kBytes - 2);
    UNROLL for (int i = 0; i < 8; ++i) levels[i] = (i8)levels[i] - zero;
    scale = f32_of_bits(pair_at(block, 0) | pair_at(block, 2) << 16);
  } else if (kFormat == kQ4K) {
    read_fields(levels, block, 16 + first / 64 * 32 + first % 32, first / 32 % 2 * 4, 4);
    scale *= six_bits(block, first / 32, 0);
    minimum = half_at(block, 2) * six_bits(block, first / 32, 1);
  } else {
    read_fields(levels, block, first / 128 * 64 + first % 64, first / 64 % 2 * 4, 4);
    read_fields(high, block, 128 + first / 128 * 32 + first % 32, first / 32 % 4 * 2, 2);
    UNROLL for (int i = 0; i < 8; ++i) levels[i] += high[i] * 16 - 32;
    scale *= (f32)(i8)byte_at(block, 192 + first / 16);
  }
  // This conversion avoids the instruction for it, which is several times slower than an addition.
  UNROLL for (int i = 0; i < 8; ++i) weights[i] =
      scale * (f32_of_bits(0x4b400000 + levels[i]) - 12582912.0f) - minimum;
}

KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* x, GLOBAL char* w, GLOBAL char* result) {
  f32 weights[8];
  if (kRows == 0) {
    const i64 position = (i64)BLOCK * kThreads + THREAD;
    if (position >= a.runs * a.weight_rows) return;
    const i64 row = position / a.runs;
    read_run(weights, w + row * a.weight_step, (u32)(position - row * a.runs));
    u32 words[8];
    UNROLL for (int i = 0; i < 8; ++i) words[i] = bits_of_f32(weights[i]);
    store_lanes(words, result + position * 32, 4, 8, 1, 8, true);
    return;
  }

  enum { kHeld = kRows > 0 ? kRows : 1 };
  const u32 row_blocks = (u32)(a.rows + kHeld - 1) / kHeld;
  const i64 first_row = BLOCK % row_blocks * kHeld;
  const i64 column = (i64)(BLOCK / row_blocks) * (kThreads / WARP) + THREAD / WARP;
  GLOBAL const char* const row = w + (column < a.weight_rows ? column : 0) * a.weight_step;
  f32 totals[kHeld] = {0};
  for (u32 run = THREAD % WARP; run < (u32)a.runs; run += WARP) {
    read_run(weights, row, run);
    UNROLL for (int m = 0; m < kHeld; ++m) {
      u32 words[8];
      load_lanes(words,
                 x + ((first_row + m < a.rows ? first_row + m : 0) * a.x_step + (i64)run * 8) * 4,
                 4, 8, 1, 8, true);
      f32 recent = 0;  // summing in chunks limits rounding error
      UNROLL for (int i = 0; i < 8; ++i) recent += f32_of_bits(words[i]) * weights[i];
      totals[m] += recent;
    }
  }
  UNROLL for (int m = 0; m < kHeld; ++m) {
    UNROLL for (int lanes = 1; lanes < WARP; lanes *= 2) totals[m] += SHUFFLE_XOR(totals[m], lanes);
    if (THREAD % WARP == 0 && column < a.weight_rows && first_row + m < a.rows)
      ((GLOBAL f32*)result)[(first_row + m) * a.result_row + column * a.result_column] = totals[m];
  }
}

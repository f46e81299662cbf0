// Adds up the partial sums that a kernel over rows has left for each column. A block takes WARP
// columns of one sum, and its warps share the parts.

enum { kWarps = kThreads / WARP, kRun = 32 };
enum { kAsComputed, kAsF16, kAsBf16 };

typedef struct {
  i64 length;
  i64 parts;
  i64 column_blocks;
  i64 step[4];
  i64 format[4];
} Arguments;

KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* workspace, GLOBAL char* first, GLOBAL char* second,
             GLOBAL char* third, GLOBAL char* fourth) {
  SHARED ColumnSum exchange[kThreads];
  const int sum = (int)(BLOCK / (u32)a.column_blocks);
  const i64 column = (BLOCK - sum * a.column_blocks) * WARP + THREAD % WARP;
  GLOBAL const ColumnSum* const parts =
      (GLOBAL const ColumnSum*)workspace + sum * a.parts * a.length;
  ColumnSum total = 0;
  NO_UNROLL for (i64 part = THREAD / WARP; column < a.length && part < a.parts;) {
    ColumnSum recent = 0;  // summing in chunks limits rounding error
    UNROLL for (int i = 0; i < kRun; ++i, part += kWarps) recent +=
        part < a.parts ? parts[part * a.length + column] : 0;
    total += recent;
  }
  exchange[THREAD] = total;
  BARRIER();
  if (THREAD >= WARP || column >= a.length) return;
  UNROLL for (int warp = 1; warp < kWarps; ++warp) total += exchange[warp * WARP + THREAD];
  GLOBAL char* const result = sum == 0 ? first : (sum == 1 ? second : (sum == 2 ? third : fourth));
  const i64 at = column * a.step[sum];
  if (a.format[sum] == kAsComputed) {
    ((GLOBAL ColumnSum*)result)[at] = total;
  } else {
    store_bits(result + 2 * at, 2,
               a.format[sum] == kAsF16 ? to_f16((f32)total) : to_bf16((f32)total));
  }
}

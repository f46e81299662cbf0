// Attention and its gradient on tiles of 64 queries by 64 keys, with an online softmax, so that the
// scores never reach global memory. A block owns 64 rows of a result and walks along the other
// axis. Each of its 16 x 16 threads holds 4 x 4 scores.

enum { kForward, kStatistics, kQueryGradient, kKeyGradients };
enum { kTile = 64, kSide = 16, kEach = kTile / kSide, kColumns = kChunks * kEach };
enum { kPitch = kTile + 4 };  // avoids bank conflicts

typedef struct {
  uint4 own[kTile * kPitch / 4];
  uint4 other[kTile * kPitch / 4];
} Tiles;

// Up to 64 rows of one head. What lies beyond them reads as 0.
typedef struct {
  GLOBAL char* tensor;
  CONSTANT Strides* strides;
  i64 first;
  i64 rows;
  int columns;
} Rows;

// What the gradient needs of a query's row of scores.
typedef struct {
  f32 largest;
  f32 inverse_total;  // 0 if all its scores are -inf
  f32 expected;       // the sum of dy * y
} Statistics;

INLINE Rows rows_of(GLOBAL char* tensor, CONSTANT Strides* strides, i64 batch, i64 head, i64 row,
                    i64 end, i64 columns) {
  const Rows rows = {tensor, strides, offset_of(strides, batch, head, row), end - row,
                     (int)columns};
  return rows;
}

// Neighbouring threads read the same 16 bytes of shared memory, which halves the cost of a read.
INLINE int own_row(int i) { return THREAD / WARP * 2 * kEach + THREAD % 2 + 2 * i; }
INLINE int other_row(int j) { return THREAD % WARP / 2 + j * kSide; }
INLINE int own_column(int j) { return j / kEach * kTile + THREAD % WARP / 2 * kEach + j % kEach; }
INLINE bool holds(Rows rows, int row, int column) {
  return row < rows.rows && column < rows.columns;
}
INLINE i64 place_in(Rows rows, int row, int column) {
  return rows.first + row * rows.strides->row + column * rows.strides->column;
}

INLINE void read_four(f32* values, IN_SHARED const uint4* tile, int row, int column) {
  u32 words[4];
  load_16_bytes(words, (IN_SHARED const char*)(tile + (row * kPitch + column) / 4));
  UNROLL for (int i = 0; i < 4; ++i) values[i] = f32_of_bits(words[i]);
}

// A thread's part of 64 columns of the rows, on its way to shared memory.
typedef struct {
  u32 words[kEach][4];
} Chunk;

INLINE Chunk load_chunk(Rows rows, int chunk) {
  Chunk loaded = {{{0}}};
  const int column = chunk * kTile + THREAD % kSide * 4;
  const int count = rows.columns - column < 4 ? rows.columns - column : 4;
  UNROLL for (int i = 0; i < kEach; ++i) {
    const int row = THREAD / kSide + i * kSide;
    if (row < rows.rows && count > 0)
      load_lanes(loaded.words[i], rows.tensor + place_in(rows, row, column) * kSize, kSize, 4,
                 rows.strides->column, count, kIsAligned);
    if (kIsAligned) continue;
    UNROLL for (int j = 1; j < 4; ++j) {
      if (j >= count)
        loaded.words[i][j * kSize / 4] &=
            j * kSize % 4 == 0 ? 0 : 0xffff;  // a stride of 0 fills them all
    }
  }
  return loaded;
}

INLINE void store_chunk(IN_SHARED uint4* tile, Chunk loaded) {
  UNROLL for (int i = 0; i < kEach; ++i) {
    u32 words[4];
    UNROLL for (int j = 0; j < 4; ++j) words[j] =
        bits_of_f32(DECODE(lane(loaded.words[i], kSize, j)));
    store_16_bytes(words, (IN_SHARED char*)(tile + (THREAD / kSide + i * kSide) * (kPitch / 4) +
                                            THREAD % kSide));
  }
}

// products = own @ transpose(other)
INLINE void multiply(f32 (*products)[kEach], Rows own, Rows other, IN_SHARED Tiles* tiles) {
  UNROLL for (int i = 0; i < kEach * kEach; ++i) products[i / kEach][i % kEach] = 0;
  NO_UNROLL for (int chunk = 0; chunk * kTile < own.columns; ++chunk) {
    const Chunk left = load_chunk(own, chunk);
    const Chunk right = load_chunk(other, chunk);
    BARRIER();
    store_chunk(tiles->own, left);
    store_chunk(tiles->other, right);
    BARRIER();
    const int count = own.columns - chunk * kTile < kTile ? own.columns - chunk * kTile : kTile;
    for (int k = 0; own_row(0) < own.rows && k < count; k += 4) {
      f32 factors[kEach][4];
      UNROLL for (int j = 0; j < kEach; ++j) read_four(factors[j], tiles->other, other_row(j), k);
      UNROLL for (int i = 0; i < kEach; ++i) {
        f32 terms[4];
        read_four(terms, tiles->own, own_row(i), k);
        UNROLL for (int n = 0; n < 4 * kEach; ++n) products[i][n % kEach] +=
            terms[n / kEach] * factors[n % kEach][n / kEach];
      }
    }
  }
}

// totals += weights @ other, for the first `rows` rows. Each tile is summed apart, which limits
// rounding error.
INLINE void accumulate(f32 (*totals)[kColumns], f32 (*weights)[kEach], i64 rows, Rows other,
                       IN_SHARED Tiles* tiles) {
  const int count = other.rows < kTile ? (int)other.rows : kTile;
  UNROLL for (int chunk = 0; chunk < kChunks; ++chunk) {
    if (chunk * kTile >= other.columns) continue;
    const Chunk right = load_chunk(other, chunk);
    BARRIER();
    UNROLL for (int i = 0; chunk == 0 && i < kEach * kEach; ++i)(
        (IN_SHARED u32*)tiles->own)[own_row(i / kEach) * kPitch + other_row(i % kEach)] =
        bits_of_f32(weights[i / kEach][i % kEach]);
    store_chunk(tiles->other, right);
    BARRIER();
    f32 recent[kEach][kEach] = {{0}};
    for (int k = 0; own_row(0) < rows && k < count; k += 4) {
      f32 factors[4][kEach];
      UNROLL for (int n = 0; n < 4; ++n) read_four(factors[n], tiles->other, k + n, own_column(0));
      UNROLL for (int i = 0; i < kEach; ++i) {
        f32 terms[4];
        read_four(terms, tiles->own, own_row(i), k);
        UNROLL for (int n = 0; n < 4 * kEach; ++n) recent[i][n % kEach] +=
            terms[n / kEach] * factors[n / kEach][n % kEach];
      }
    }
    UNROLL for (int i = 0; i < kEach * kEach; ++i) totals[i / kEach][chunk * kEach + i % kEach] +=
        recent[i / kEach][i % kEach];
  }
}

INLINE void store_rows(Rows rows, f32 (*totals)[kColumns]) {
  UNROLL for (int i = 0; i < kEach; ++i) {
    UNROLL for (int j = 0; j < kColumns; ++j) {
      if (holds(rows, own_row(i), own_column(j)))
        put(rows.tensor, place_in(rows, own_row(i), own_column(j)), totals[i][j]);
    }
  }
}

// Over the 16 threads that share a row.
INLINE f32 across_row(f32 own, bool adds) {
  UNROLL for (int lanes = 2; lanes < WARP; lanes *= 2) {
    const f32 other = SHUFFLE_XOR(own, lanes);
    own = adds ? own + other : fmax(other, own);
  }
  return own;
}

// Turns a score into its weight, and the weight's gradient into that of the product. A score of
// -inf does not mean that the key is hidden: its gradient is NaN if the rest of the row's is.
INLINE void differentiate(f32* score, f32* slope, bool is_seen, GLOBAL const Statistics* of,
                          f32 scale) {
  is_seen = is_seen && of->inverse_total != 0;
  *score = is_seen ? exp_of_difference(*score - of->largest) * of->inverse_total : 0;
  *slope = is_seen ? *score * (*slope - of->expected) * scale : 0;
}

KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* q, GLOBAL char* k, GLOBAL char* v,
             GLOBAL char* mask, GLOBAL char* lengths, GLOBAL char* fault, GLOBAL char* result,
             GLOBAL char* dy, GLOBAL char* dv, GLOBAL char* workspace) {
  SHARED Tiles tiles;
  const u32 heads = (u32)(kTask == kKeyGradients ? a.heads / a.group : a.heads);
  const i64 tile = BLOCK / (u32)a.all_heads;
  const i64 head = BLOCK % (u32)a.all_heads % heads;
  const i64 batch = BLOCK % (u32)a.all_heads / heads;
  const i64 length = length_of(&a, batch, lengths, fault);
  GLOBAL Statistics* const of_batch = (GLOBAL Statistics*)workspace + batch * a.heads * a.queries;
  f32 totals[kEach][kColumns] = {{0}};
  f32 scores[kEach][kEach];
  f32 slopes[kEach][kEach];

  if (kTask == kKeyGradients) {
    const i64 key = tile * kTile;
    const i64 first_query = a.is_causal ? key + a.queries - length : 0;
    f32 of_values[kEach][kColumns] = {{0}};
    NO_UNROLL for (i64 user = head * a.group; key < length && user < (head + 1) * a.group; ++user) {
      NO_UNROLL for (i64 query = first_query > 0 ? first_query : 0; query < a.queries;
                     query += kTile) {
        const Rows queries = rows_of(q, &a.q, batch, user, query, a.queries, a.depth);
        const Rows seeds = rows_of(dy, &a.first, batch, user, query, a.queries, a.width);
        const i64 head_mask = offset_of(&a.mask, batch, user, 0);
        multiply(scores, rows_of(k, &a.k, batch, head, key, length, a.depth), queries, &tiles);
        multiply(slopes, rows_of(v, &a.v, batch, head, key, length, a.width), seeds, &tiles);
        UNROLL for (int n = 0; n < kEach * kEach; ++n) {
          const i64 which = query + other_row(n % kEach);
          f32* const score = &scores[n / kEach][n % kEach];
          const i64 own = key + own_row(n / kEach);
          *score = score_of(&a, *score, mask, head_mask, which, own, length);
          differentiate(score, &slopes[n / kEach][n % kEach],
                        sees(&a, mask, head_mask, which, own, length),
                        of_batch + user * a.queries + which, from_f32(a.scale));
        }
        accumulate(of_values, scores, length - key, seeds, &tiles);
        accumulate(totals, slopes, length - key, queries, &tiles);
      }
    }
    store_rows(rows_of(result, &a.result, batch, head, key, a.keys, a.depth), totals);
    store_rows(rows_of(dv, &a.second, batch, head, key, a.keys, a.width), of_values);
    return;
  }

  // With a causal mask the last queries have the most work, so they start first.
  const i64 query = (a.tiles - 1 - tile) * kTile;
  const i64 end =
      end_for(&a, query + kTile < a.queries ? query + kTile - 1 : a.queries - 1, length);
  const i64 shared_head = (u32)head / (u32)a.group;
  const i64 head_mask = offset_of(&a.mask, batch, head, 0);
  const Rows queries = rows_of(q, &a.q, batch, head, query, a.queries, a.depth);
  const Rows seeds = rows_of(dy, &a.first, batch, head, query, a.queries, a.width);
  GLOBAL Statistics* const of_tile = of_batch + head * a.queries + query;
  f32 largest[kEach] = {lowest(), lowest(), lowest(), lowest()};
  f32 total[kEach] = {0};
  NO_UNROLL for (i64 key = 0; key < end; key += kTile) {
    const Rows keys = rows_of(k, &a.k, batch, shared_head, key, end, a.depth);
    const Rows values = rows_of(v, &a.v, batch, shared_head, key, end, a.width);
    multiply(scores, queries, keys, &tiles);
    if (!kHasMask && query + kTile <= a.queries && key + kTile <= end_for(&a, query, length)) {
      UNROLL for (int n = 0; n < kEach * kEach; ++n) scores[n / kEach][n % kEach] *=
          from_f32(a.scale);
    } else {
      UNROLL for (int n = 0; n < kEach * kEach; ++n) scores[n / kEach][n % kEach] =
          score_of(&a, scores[n / kEach][n % kEach], mask, head_mask, query + own_row(n / kEach),
                   key + other_row(n % kEach), length);
    }
    if (kTask == kQueryGradient) {
      multiply(slopes, seeds, values, &tiles);
      UNROLL for (int n = 0; n < kEach * kEach; ++n) differentiate(
          &scores[n / kEach][n % kEach], &slopes[n / kEach][n % kEach],
          sees(&a, mask, head_mask, query + own_row(n / kEach), key + other_row(n % kEach), length),
          of_tile + own_row(n / kEach), from_f32(a.scale));
      accumulate(totals, slopes, queries.rows, keys, &tiles);
      continue;
    }
    UNROLL for (int i = 0; i < kEach; ++i) {
      f32 top = largest[i];
      UNROLL for (int j = 0; j < kEach; ++j) top = fmax(scores[i][j], top);
      top = across_row(top, false);
      const f32 rescale = exp_of_difference(largest[i] - top);
      largest[i] = top;
      f32 recent = 0;
      UNROLL for (int j = 0; j < kEach; ++j) recent += scores[i][j] =
          exp_of_difference(scores[i][j] - top);
      total[i] = total[i] * rescale + recent;
      UNROLL for (int j = 0; j < kColumns; ++j) totals[i][j] *= rescale;
    }
    accumulate(totals, scores, queries.rows, values, &tiles);
  }

  UNROLL for (int i = 0; kTask != kQueryGradient && i < kEach; ++i) {
    const f32 sum = across_row(total[i], true);
    Statistics found = {largest[i], sum == 0 ? 0 : 1 / sum, 0};
    UNROLL for (int j = 0; j < kColumns; ++j) {
      totals[i][j] = sum == 0 ? 0 : totals[i][j] * found.inverse_total;  // 0 if it sees no key
      if (kTask == kStatistics && holds(seeds, own_row(i), own_column(j)))
        found.expected += totals[i][j] * fetch(dy, place_in(seeds, own_row(i), own_column(j)));
    }
    if (kTask == kForward) continue;
    found.expected = across_row(found.expected, true);
    if (other_row(0) == 0 && own_row(i) < queries.rows) of_tile[own_row(i)] = found;
  }
  if (kTask != kStatistics)
    store_rows(rows_of(result, &a.result, batch, head, query, a.queries,
                       kTask == kForward ? a.width : a.depth),
               totals);
}

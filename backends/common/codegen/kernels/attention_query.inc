// Attention for a few queries, as in decoding, where reading the keys is the limit. A block takes
// one query. kLanes threads share a key, and each such group runs an online softmax of its own.

enum { kWidth = 16 / kSize, kHeld = kSlots * kWidth, kGroups = kThreads / kLanes, kRun = 4 };

// This thread's part of one row. What lies beyond `columns` reads as 0.
INLINE void read_row(f32* values, GLOBAL char* tensor, i64 row, i64 step, i64 columns) {
  UNROLL for (int slot = 0; slot < kSlots; ++slot) {
    const int column = (slot * kLanes + THREAD % kLanes) * kWidth;
    const int count = columns - column < kWidth ? (int)columns - column : kWidth;
    u32 words[4] = {0};
    if (count > 0)
      load_lanes(words, tensor + (row + column * step) * kSize, kSize, kWidth, step, count,
                 kIsAligned);
    UNROLL for (int i = 0; i < kWidth; ++i) values[slot * kWidth + i] =
        kIsAligned || i < count ? DECODE(lane(words, kSize, i)) : 0;
  }
}

// Blocks that share a cache's head all write the same bits, so each can go on without the others.
INLINE void update_cache(GLOBAL char* cache, CONSTANT Strides* strides, GLOBAL char* fresh,
                         CONSTANT Strides* fresh_strides, i64 batch, i64 head, i64 columns,
                         GLOBAL char* position, i64 keys, GLOBAL char* fault) {
  const i64 key = *(GLOBAL const i64*)position;
  if (key < 0 || key >= keys) {
    *(GLOBAL i32*)fault = kBadIndex;
  } else if (THREAD < columns) {
    const i64 from = offset_of(fresh_strides, batch, head, 0) + THREAD * fresh_strides->column;
    const i64 to = offset_of(strides, batch, head, key) + THREAD * strides->column;
    store_bits(cache + to * kSize, kSize, load_bits(fresh + from * kSize, kSize));
  }
}

KERNEL ENTRY(BY_VALUE(Arguments) a, GLOBAL char* q, GLOBAL char* k, GLOBAL char* v,
             GLOBAL char* mask, GLOBAL char* lengths, GLOBAL char* fault, GLOBAL char* result,
             GLOBAL char* new_key, GLOBAL char* new_value, GLOBAL char* key_position,
             GLOBAL char* value_position) {
  SHARED f32 all_totals[kHeld][kThreads + WARP / kWidth];  // this pitch avoids bank conflicts
  SHARED f32 all_largest[kGroups];
  SHARED f32 all_sums[kGroups];
  const i64 query = BLOCK % (u32)a.queries;
  const i64 head = BLOCK / (u32)a.queries % (u32)a.heads;
  const i64 batch = BLOCK / (u32)a.queries / (u32)a.heads;
  const i64 shared_head = (u32)head / (u32)a.group;
  const i64 length = length_of(&a, batch, lengths, fault);
  const i64 end = end_for(&a, query, length);
  f32 own[kHeld];
  read_row(own, q, offset_of(&a.q, batch, head, query), a.q.column, a.depth);
  if (kUpdatesCache) {
    update_cache(k, &a.k, new_key, &a.first, batch, shared_head, a.depth, key_position, a.keys,
                 fault);
    update_cache(v, &a.v, new_value, &a.second, batch, shared_head, a.width, value_position, a.keys,
                 fault);
    BARRIER();
  }

  f32 largest = lowest();
  f32 sum = 0;
  f32 totals[kHeld] = {0};
  NO_UNROLL for (i64 first = 0; first < end; first += kRun * kGroups) {
    f32 scores[kRun];
    f32 row[kHeld];
    UNROLL for (int n = 0; n < kRun; ++n) {
      const i64 key = first + n * kGroups + THREAD / kLanes;
      read_row(row, k, offset_of(&a.k, batch, shared_head, key), a.k.column,
               key < end ? a.depth : 0);
      scores[n] = 0;
      UNROLL for (int i = 0; i < kHeld; ++i) scores[n] += own[i] * row[i];
    }
    f32 top = largest;
    UNROLL for (int n = 0; n < kRun; ++n) {
      UNROLL for (int lanes = 1; lanes < kLanes; lanes *= 2) scores[n] +=
          SHUFFLE_XOR(scores[n], lanes);
      scores[n] = score_of(&a, scores[n], mask, offset_of(&a.mask, batch, head, 0), query,
                           first + n * kGroups + THREAD / kLanes, length);
      top = scores[n] > top ? scores[n] : top;
    }
    f32 recent[kHeld] = {0};
    f32 weights = 0;
    UNROLL for (int n = 0; n < kRun; ++n) {
      const i64 key = first + n * kGroups + THREAD / kLanes;
      const f32 weight = exp_of_difference(scores[n] - top);
      read_row(row, v, offset_of(&a.v, batch, shared_head, key), a.v.column,
               key < end ? a.width : 0);
      weights += weight;
      UNROLL for (int i = 0; i < kHeld; ++i) recent[i] += weight * row[i];
    }
    const f32 rescale = exp_of_difference(largest - top);
    largest = top;
    sum = sum * rescale + weights;
    UNROLL for (int i = 0; i < kHeld; ++i) totals[i] = totals[i] * rescale + recent[i];
  }

  UNROLL for (int i = 0; i < kHeld; ++i) all_totals[i][THREAD] = totals[i];
  if (THREAD % kLanes == 0) {
    all_largest[THREAD / kLanes] = largest;
    all_sums[THREAD / kLanes] = sum;
  }
  BARRIER();
  if (THREAD >= a.width) return;
  for (int group = 0; group < kGroups; ++group)
    largest = all_largest[group] > largest ? all_largest[group] : largest;
  const int held = THREAD / (kLanes * kWidth) * kWidth + THREAD % kWidth;
  f32 total = 0;
  sum = 0;
  for (int group = 0; group < kGroups; ++group) {
    const f32 weight = exp_of_difference(all_largest[group] - largest);
    sum += weight * all_sums[group];
    total += weight * all_totals[held][group * kLanes + THREAD / kWidth % kLanes];
  }
  put(result, offset_of(&a.result, batch, head, query) + THREAD * a.result.column,
      sum == 0 ? 0 : total / sum);
}

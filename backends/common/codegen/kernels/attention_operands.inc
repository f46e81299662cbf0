// The operands of attention. `fetch` and `put`, for their dtype, and `is_shown` and `biased`, for
// the mask, must be defined first. With kIsAligned, the inputs' rows are whole aligned vectors.

typedef struct {
  i64 batch;
  i64 head;
  i64 row;
  i64 column;
} Strides;

typedef struct {
  u64 scale;
  Strides q;
  Strides k;
  Strides v;
  Strides mask;
  Strides result;  // y, dq or dk
  Strides first;   // dy, or the new keys for a cache
  Strides second;  // dv, or the new values for a cache
  i64 has_length;
  i64 length_step;
  i64 is_causal;
  i64 heads;  // of q
  i64 group;  // the heads of q that share one of k and v
  i64 queries;
  i64 keys;
  i64 depth;      // of q and k
  i64 width;      // of v
  i64 tiles;      // the blocks for each head
  i64 all_heads;  // of the whole batch
} Arguments;

INLINE f32 minus_infinity() { return from_f32(0xff800000); }
// A running maximum starts finite, so that -inf - maximum is not NaN.
INLINE f32 lowest() { return from_f32(0xff7fffff); }

INLINE i64 offset_of(CONSTANT Strides* strides, i64 batch, i64 head, i64 row) {
  return batch * strides->batch + head * strides->head + row * strides->row;
}

// The keys in use. A length out of range is a fault, and counts as 0.
INLINE i64 length_of(CONSTANT Arguments* a, i64 batch, GLOBAL char* lengths, GLOBAL char* fault) {
  if (!a->has_length) return a->keys;
  const i64 length = ((GLOBAL const i64*)lengths)[batch * a->length_step];
  if (length >= 0 && length <= a->keys) return length;
  *(GLOBAL i32*)fault = kBadIndex;
  return 0;
}

// The first key that a query does not see, apart from the mask.
INLINE i64 end_for(CONSTANT Arguments* a, i64 query, i64 length) {
  return a->is_causal ? length - (a->queries - 1 - query) : length;
}

// `head_mask` is the offset of the head in the mask.
INLINE i64 place_in_mask(CONSTANT Arguments* a, i64 head_mask, i64 query, i64 key) {
  return head_mask + query * a->mask.row + key * a->mask.column;
}

INLINE bool sees(CONSTANT Arguments* a, GLOBAL char* mask, i64 head_mask, i64 query, i64 key,
                 i64 length) {
  return query < a->queries && key < end_for(a, query, length) &&
         is_shown(mask, place_in_mask(a, head_mask, query, key));
}

// From the product of a query and a key.
INLINE f32 score_of(CONSTANT Arguments* a, f32 product, GLOBAL char* mask, i64 head_mask, i64 query,
                    i64 key, i64 length) {
  if (!sees(a, mask, head_mask, query, key, length)) return minus_infinity();
  return biased(product * from_f32(a->scale), mask, place_in_mask(a, head_mask, query, key));
}

// Attention of one tile of new tokens to one key head, reading the pool in place.
//
// Each lane of a vector is one query: a token and one of the heads that share the key head. Keys and values
// are broadcast number by number, so they may lie in any cells, and the softmax needs no sum across lanes.
#pragma once

#include "vectors.h"

enum { GROUP = HEADS / KEY_HEADS, MAX_VECTORS = 3, MAX_BLOCK = 8, CHUNK = 64, LINE = 16 };
// Eight sums or more keep the multipliers busy, and they have to fit into the registers.
INLINE int block_of(int vectors) { return vectors == 1 ? MAX_BLOCK : REGISTERS / 4; }
#define HIDDEN_SCORE -1e30f

typedef struct {
    const float *queries;  // of the tile's first token and the group's first head
    float *out;
    int64_t rows;          // tokens times GROUP
    const uint32_t *bits;  // each token's bit in `seen_by`
    const float *keys, *values;
    const int32_t *cells;
    const uint32_t *seen_by;  // for each cell, a bit for each token that may see it
    int64_t count;
} Tile;

typedef floats Rows[MAX_VECTORS];

INLINE int64_t offset_of(int64_t row) { return row / GROUP * STRIDE + row % GROUP * HEAD_SIZE; }

// Scoring fetches the values that are mixed next, and mixing the keys that are scored next.
INLINE void score(const int vectors, Rows *queries, const float **keys, const float **values, Rows *scores) {
    const int block = block_of(vectors);
    Rows sums[MAX_BLOCK];
    EACH(key, block) EACH(v, vectors) sums[key][v] = splat(0);
    for (int line = 0; line < HEAD_SIZE; line += LINE) {
        EACH(key, block) __builtin_prefetch(values[key] + line, 0, 3);
#pragma GCC unroll 1
        for (int d = line; d < line + (HEAD_SIZE % LINE ? MIN(LINE, HEAD_SIZE - line) : LINE); d++)
            EACH(key, block) EACH(v, vectors) sums[key][v] += keys[key][d] * queries[d][v];
    }
    EACH(key, block) EACH(v, vectors) scores[key][v] = sums[key][v];
}

INLINE void mix(const int vectors, int count, Rows *weights, const float **values, const float **next_keys, Rows fade,
                Rows *mixed) {
    const int block = block_of(vectors);
    for (int start = 0; start < HEAD_SIZE; start += block) {
        Rows sums[MAX_BLOCK];
        EACH(d, block) EACH(v, vectors) sums[d][v] = mixed[start + d][v] * fade[v];
        for (int key = 0; key < count; key++) {
            __builtin_prefetch(next_keys[key] + start, 0, 3);
            EACH(d, block) EACH(v, vectors) sums[d][v] += values[key][start + d] * weights[key][v];
        }
        EACH(d, block) EACH(v, vectors) mixed[start + d][v] = sums[d][v];
    }
}

// The softmax is taken a chunk of keys at a time: `top` is the highest score so far, `total` the weights' sum.
INLINE void attend_rows(const int vectors, const Tile *tile) {
    _Alignas(64) Rows queries[HEAD_SIZE] = {0}, mixed[HEAD_SIZE] = {0}, scores[CHUNK], top, total = {0}, fade;
    words token_bit[MAX_VECTORS] = {0};
    for (int row = 0; row < tile->rows; row++) {
        token_bit[row / LANES][row % LANES] = tile->bits[row / GROUP];
        for (int d = 0; d < HEAD_SIZE; d++)
            queries[d][row / LANES][row % LANES] = tile->queries[offset_of(row) + d] * (SCALING * LOG2_E);
    }
    EACH(v, vectors) top[v] = splat(HIDDEN_SCORE);
    for (int64_t start = 0; start < tile->count; start += CHUNK) {
        int count = MIN(CHUNK, tile->count - start);
        const float *keys[CHUNK], *values[CHUNK], *next_keys[CHUNK];
        for (int key = 0; key < CHUNK; key++) {
            int64_t cell = tile->cells[start + MIN(key, count - 1)];
            keys[key] = tile->keys + cell * HEAD_SIZE, values[key] = tile->values + cell * HEAD_SIZE;
            int64_t next_cell = tile->cells[MIN(start + key + CHUNK, tile->count - 1)];
            next_keys[key] = tile->keys + next_cell * HEAD_SIZE;
        }
        for (int key = 0; key < count; key += block_of(vectors))
            score(vectors, queries, keys + key, values + key, scores + key);
        EACH(v, vectors) {
            floats highest = top[v], sum = splat(0);
            for (int key = 0; key < count; key++) {
                words seen = (words)((token_bit[v] & tile->seen_by[start + key]) != 0);
                scores[key][v] = choose(seen, scores[key][v], splat(HIDDEN_SCORE));
                highest = larger(highest, scores[key][v]);
            }
            for (int key = 0; key < count; key++) sum += scores[key][v] = power_of_two(scores[key][v] - highest);
            fade[v] = power_of_two(top[v] - highest);
            total[v] = total[v] * fade[v] + sum, top[v] = highest;
        }
        mix(vectors, count, scores, values, next_keys, fade, mixed);
    }
    for (int d = 0; d < HEAD_SIZE; d++) EACH(v, vectors) mixed[d][v] /= total[v];
    for (int row = 0; row < tile->rows; row++)
        for (int d = 0; d < HEAD_SIZE; d++) tile->out[offset_of(row) + d] = mixed[d][row / LANES][row % LANES];
}

static void attend(const Tile *tile) {
    if (tile->rows <= LANES) attend_rows(1, tile);
    else if (tile->rows <= 2 * LANES) attend_rows(2, tile);
    else attend_rows(3, tile);
}

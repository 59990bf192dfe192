// Attention of one tile of new tokens to one key head, reading the pool in place.
//
// Each lane of a vector is one query: a token and one of the heads that share the key head. Keys and values
// are broadcast word by word, so they may lie in any cells, and the softmax needs no sum across lanes.
// With an INTEGER_CACHE a word is two levels: of neighbours in a key, or of one place in the values of two cells.
#pragma once

#include "vectors.h"

enum {
    SHARING = HEADS / KEY_HEADS,
    PER_WORD = INTEGER_CACHE ? 2 : 1,
    CELL_WORDS = HEAD_SIZE / PER_WORD,
    MAX_VECTORS = INTEGER_CACHE && REGISTERS == 16 ? 2 : 3,
    MAX_BLOCK = 8,
    CHUNK = 64,
};
// Eight sums or more keep the multipliers busy, and they have to fit into the registers.
INLINE int block_of(int vectors) { return vectors == 1 ? MAX_BLOCK : REGISTERS / 4; }
#define HIDDEN_SCORE -1e30f

typedef struct {
    const float *queries;  // of the tile's first token and the first head that shares
    float *out;
    int64_t rows;          // tokens times SHARING
    const uint32_t *bits;  // each token's bit in `seen_by`
    const word *keys, *values;
    float key_step, value_step;  // what a level is worth
    const int32_t *cells;
    const uint32_t *seen_by;  // for each cell, a bit for each token that may see it
    int64_t count;
} Tile;

typedef floats Rows[MAX_VECTORS];
typedef words Operands[MAX_VECTORS];

INLINE int64_t offset_of(int64_t row) { return row / SHARING * STRIDE + row % SHARING * HEAD_SIZE; }

INLINE void fetch(const word *table, const int64_t *places, int first, int end) {
    for (int cell = first; cell < end; cell++)
        EACH(line, PARTS(CELL_WORDS, 16)) __builtin_prefetch(table + places[cell] + 16 * line, 0, 3);
}

// `places` has where the cells of this chunk lie, and then those of the next, which are fetched meanwhile.
INLINE void score(const int vectors, const Tile *tile, const int64_t *places, int count, Operands *queries, Rows step,
                  Rows *scores) {
    const int block = block_of(vectors);
    for (int start = 0; start < count; start += block) {
        Sums sums[MAX_BLOCK][MAX_VECTORS];
        const word *keys[MAX_BLOCK];
        fetch(tile->keys, places + CHUNK, start, start + block);
        EACH(key, block) keys[key] = tile->keys + places[start + key];
        EACH(key, block) EACH(v, vectors) clear(&sums[key][v]);
#pragma GCC unroll 1
        for (int64_t d = 0; d < CELL_WORDS; d++)
            EACH(key, block) EACH(v, vectors) multiply_add(INTEGER_CACHE, &sums[key][v], queries[d][v], keys[key] + d);
        EACH(key, block) EACH(v, vectors) scores[start + key][v] = value_of(INTEGER_CACHE, &sums[key][v]) * step[v];
    }
}

// Makes one vector of a chunk's scores into weights, and gives their sum. `top` becomes the highest score so far.
INLINE floats weigh(int v, int count, Rows *scores, floats *top) {
    floats even = *top, odd = *top, sum = splat(0);
    for (int key = 0; key < count; key += 2) even = larger(scores[key][v], even), odd = larger(scores[key + 1][v], odd);
    floats highest = *top = larger(even, odd);
    for (int key = 0; key < count; key++) sum += scores[key][v] = power_of_two(INTEGER_CACHE, scores[key][v] - highest);
    return sum;
}

// Rounds weights in place, two to a word, and gives what a level is worth. They sum to LENGTH, so no mix overflows.
INLINE floats round_weights(int v, int count, Rows *weights, floats sum) {
    floats inverse = LENGTH / (sum + 1e-30f);
    for (int key = 0; key < count; key += 2) {
        words first = (words)(weights[key][v] * inverse + ROUNDING);
        words second = (words)(weights[key + 1][v] * inverse + ROUNDING);
        weights[key / 2][v] = (floats)spread(true, (first & 0xffff) | second << 16);
    }
    return sum * (1 / LENGTH);
}

INLINE void interleave(const level *restrict first, const level *restrict second, level *restrict out) {
    for (int d = 0; d < HEAD_SIZE; d++) out[2 * d] = first[d], out[2 * d + 1] = second[d];
}

INLINE void mix(const int vectors, const Tile *tile, const int64_t *places, int count, Rows *weights, Rows step,
                Rows fade, Rows *mixed) {
    const int block = block_of(vectors);
    _Alignas(64) word pairs[CHUNK / 2][HEAD_SIZE];
    for (int key = 0; INTEGER_CACHE && key < count; key += 2)
        interleave((const level *)(tile->values + places[key]), (const level *)(tile->values + places[key + 1]),
                   (level *)pairs[key / 2]);
    for (int start = 0; start < HEAD_SIZE; start += block) {
        Sums sums[MAX_BLOCK][MAX_VECTORS];
        fetch(tile->values, places + CHUNK, start * CHUNK / HEAD_SIZE, (start + block) * CHUNK / HEAD_SIZE);
        EACH(d, block) EACH(v, vectors) clear(&sums[d][v]);
#pragma GCC unroll 1
        for (int key = 0; key < count / PER_WORD; key++) {
            const word *values = (INTEGER_CACHE ? pairs[key] : tile->values + places[key]) + start;
            EACH(d, block) EACH(v, vectors) multiply_add(INTEGER_CACHE, &sums[d][v], (words)weights[key][v], values + d);
        }
        EACH(d, block) EACH(v, vectors)
            mixed[start + d][v] = mixed[start + d][v] * fade[v] + value_of(INTEGER_CACHE, &sums[d][v]) * step[v];
    }
}

// The softmax is taken a chunk of keys at a time: `top` is the highest score so far, `total` the weights' sum.
INLINE void attend_rows(const int vectors, const Tile *tile) {
    _Alignas(64) Rows mixed[HEAD_SIZE] = {0}, scores[CHUNK], score_step = {0}, weight_step, top, total = {0}, fade;
    _Alignas(64) Operands queries[CELL_WORDS] = {0}, token_bit = {0};
    uint32_t every_token = 0;
    for (int row = 0; row < tile->rows; row++) {
        word query[CELL_WORDS];
        float step = to_words(INTEGER_CACHE, tile->queries + offset_of(row), HEAD_SIZE, query);
        ((number *)score_step)[row] = step * tile->key_step * (SCALING * LOG2_E);
        every_token |= ((word *)token_bit)[row] = tile->bits[row / SHARING];
        for (int d = 0; d < CELL_WORDS; d++) ((word *)queries[d])[row] = query[d];
    }
    for (int d = 0; d < CELL_WORDS; d++) EACH(v, vectors) queries[d][v] = spread(INTEGER_CACHE, queries[d][v]);
    EACH(v, vectors) top[v] = splat(HIDDEN_SCORE);
    int64_t places[2 * CHUNK];
    for (int64_t start = -CHUNK; start < tile->count; start += CHUNK) {
        // Past the end, the last cell stands in, and is hidden.
        memcpy(places, places + CHUNK, sizeof(places) / 2);
        for (int key = CHUNK; key < 2 * CHUNK; key++)
            places[key] = (int64_t)tile->cells[MIN(start + key, tile->count - 1)] * CELL_WORDS;
        if (start < 0) continue;
        const int real = MIN(CHUNK, tile->count - start), count = real + real % 2;
        score(vectors, tile, places, count, queries, score_step, scores);
        uint32_t see_all = real == count ? every_token : 0;
        for (int key = 0; key < real; key++) see_all &= tile->seen_by[start + key];
        for (int key = 0; see_all != every_token && key < count; key++) {
            uint32_t seen_by = key < real ? tile->seen_by[start + key] : 0;
            EACH(v, vectors)
                scores[key][v] = choose((words)((token_bit[v] & seen_by) != 0), scores[key][v], splat(HIDDEN_SCORE));
        }
        for (int v = 0; v < vectors; v++) {
            floats before = top[v], sum = weigh(v, count, scores, top + v);
            fade[v] = power_of_two(false, before - top[v]);
            total[v] = total[v] * fade[v] + sum;
            weight_step[v] = INTEGER_CACHE ? round_weights(v, count, scores, sum) : splat(1);
        }
        mix(vectors, tile, places, count, scores, weight_step, fade, mixed);
    }
    EACH(v, vectors) total[v] = tile->value_step / total[v];
    for (int d = 0; d < HEAD_SIZE; d++) EACH(v, vectors) mixed[d][v] *= total[v];
    for (int row = 0; row < tile->rows; row++)
        for (int d = 0; d < HEAD_SIZE; d++) tile->out[offset_of(row) + d] = ((number *)mixed[d])[row];
}

static void attend(const Tile *tile) {
    if (tile->rows <= LANES) attend_rows(1, tile);
    else if (tile->rows <= 2 * LANES || MAX_VECTORS == 2) attend_rows(2, tile);
    else attend_rows(MAX_VECTORS, tile);
}

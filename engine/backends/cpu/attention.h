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

// A chunk of keys, and the softmax so far. Each of `Rows` has a lane for each query.
typedef struct {
    Operands queries[CELL_WORDS], token_bit;
    Rows query_step, former_top;        // what a level of a score is worth, and `top` before this chunk
    Rows top, total, mixed[HEAD_SIZE];  // the highest score, the sum of the weights, and the weighted sum of values
    Rows scores[CHUNK];                 // they become weights, and then pairs of levels
    Rows fade, weight_step;             // what the chunk's top leaves of earlier weights, and what a level is worth
    int64_t places[2 * CHUNK];          // of this chunk's cells, and of the next one's, which are fetched meanwhile
    int count;
} Softmax;

INLINE void score(const int vectors, const Tile *tile, Softmax *own) {
    const int block = block_of(vectors);
    for (int start = 0; start < own->count; start += block) {
        Sums sums[MAX_BLOCK][MAX_VECTORS];
        const word *keys[MAX_BLOCK];
        fetch(tile->keys, own->places + CHUNK, start, start + block);
        EACH(key, block) keys[key] = tile->keys + own->places[start + key];
        EACH(key, block) EACH(v, vectors) clear(&sums[key][v]);
#pragma GCC unroll 1
        for (int64_t d = 0; d < CELL_WORDS; d++)
            EACH(key, block) EACH(v, vectors)
                multiply_add(INTEGER_CACHE, &sums[key][v], own->queries[d][v], keys[key] + d);
        EACH(v, vectors) {
            floats top = own->top[v], step = own->query_step[v];
            EACH(key, block)
                top = larger(top, own->scores[start + key][v] = value_of(INTEGER_CACHE, &sums[key][v]) * step);
            own->top[v] = top;
        }
    }
}

// Takes out the scores of keys that a token may not see. Past `real`, the keys are padding.
INLINE void hide(const int vectors, const uint32_t *seen_by, int real, Softmax *own) {
    Rows top;
    EACH(v, vectors) top[v] = own->former_top[v];
    for (int key = 0; key < own->count; key++) EACH(v, vectors) {
        words seen = (words)((own->token_bit[v] & (key < real ? seen_by[key] : 0)) != 0);
        top[v] = larger(top[v], own->scores[key][v] = choose(seen, own->scores[key][v], splat(HIDDEN_SCORE)));
    }
    EACH(v, vectors) own->top[v] = top[v];
}

// In integers a chunk's weights sum to LENGTH, so that no mix overflows.
INLINE void weigh(const int vectors, Softmax *own) {
    const int count = own->count;
    Rows top, sum, inverse;
    EACH(v, vectors) top[v] = own->top[v], sum[v] = splat(0);
    for (int key = 0; key < count; key += 2)
        EACH(v, vectors) EACH(next, 2)
            sum[v] += own->scores[key + next][v] = power_of_two(INTEGER_CACHE, own->scores[key + next][v] - top[v]);
    EACH(v, vectors) {
        own->fade[v] = power_of_two(false, own->former_top[v] - top[v]);
        own->total[v] = own->total[v] * own->fade[v] + sum[v];
        own->weight_step[v] = splat(1);
        if (INTEGER_CACHE) own->weight_step[v] = sum[v] * (1 / LENGTH);
        inverse[v] = 1 / own->weight_step[v];
    }
    for (int key = 0; INTEGER_CACHE && key < count; key += 2) EACH(v, vectors) {
        words first = (words)(own->scores[key][v] * inverse[v] + ROUNDING);
        words second = (words)(own->scores[key + 1][v] * inverse[v] + ROUNDING);
        own->scores[key / 2][v] = (floats)spread(true, (first & 0xffff) | second << 16);
    }
}

INLINE void interleave(const level *restrict first, const level *restrict second, level *restrict out) {
    for (int d = 0; d < HEAD_SIZE; d++) out[2 * d] = first[d], out[2 * d + 1] = second[d];
}

INLINE void mix(const int vectors, const Tile *tile, Softmax *own) {
    const int block = block_of(vectors), count = own->count;
    const int64_t *places = own->places;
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
            EACH(d, block) EACH(v, vectors)
                multiply_add(INTEGER_CACHE, &sums[d][v], (words)own->scores[key][v], values + d);
        }
        EACH(v, vectors) {
            floats fade = own->fade[v], step = own->weight_step[v];
            Rows *mixed = own->mixed + start;
            EACH(d, block) mixed[d][v] = mixed[d][v] * fade + value_of(INTEGER_CACHE, &sums[d][v]) * step;
        }
    }
}

// Past the tile's end, its last cell stands in.
static void place_next(const Tile *tile, int64_t start, int64_t *places) {
    memcpy(places, places + CHUNK, sizeof(int64_t[CHUNK]));
    int real = start < tile->count ? MIN(CHUNK, tile->count - start) : 0;
    for (int key = 0; key < real; key++) places[CHUNK + key] = (int64_t)tile->cells[start + key] * CELL_WORDS;
    for (int key = real; key < CHUNK; key++) places[CHUNK + key] = (int64_t)tile->cells[tile->count - 1] * CELL_WORDS;
}

INLINE void attend_rows(const int vectors, const Tile *tile) {
    _Alignas(64) Softmax own = {0};
    uint32_t every_token = 0;
    place_next(tile, 0, own.places);
    fetch(tile->keys, own.places + CHUNK, 0, CHUNK);
    for (int row = 0; row < tile->rows; row++) {
        word query[CELL_WORDS];
        float step = to_words(INTEGER_CACHE, tile->queries + offset_of(row), HEAD_SIZE, query);
        ((number *)own.query_step)[row] = step * tile->key_step * (SCALING * LOG2_E);
        every_token |= ((word *)own.token_bit)[row] = tile->bits[row / SHARING];
        for (int d = 0; d < CELL_WORDS; d++) ((word *)own.queries[d])[row] = query[d];
    }
    for (int d = 0; d < CELL_WORDS; d++) EACH(v, vectors) own.queries[d][v] = spread(INTEGER_CACHE, own.queries[d][v]);
    EACH(v, vectors) own.top[v] = splat(HIDDEN_SCORE);
    fetch(tile->values, own.places + CHUNK, 0, CHUNK);
    for (int64_t start = 0; start < tile->count; start += CHUNK) {
        const int real = MIN(CHUNK, tile->count - start);
        uint32_t see_all = every_token;
        place_next(tile, start + CHUNK, own.places);
        for (int key = 0; key < real; key++) see_all &= tile->seen_by[start + key];
        own.count = real + real % 2;
        EACH(v, vectors) own.former_top[v] = own.top[v];
        score(vectors, tile, &own);
        if (see_all != every_token || real % 2) hide(vectors, tile->seen_by + start, real, &own);
        weigh(vectors, &own);
        mix(vectors, tile, &own);
    }
    EACH(v, vectors) own.total[v] = tile->value_step / own.total[v];
    for (int d = 0; d < HEAD_SIZE; d++) EACH(v, vectors) own.mixed[d][v] *= own.total[v];
    for (int row = 0; row < tile->rows; row++)
        for (int d = 0; d < HEAD_SIZE; d++) tile->out[offset_of(row) + d] = ((number *)own.mixed[d])[row];
}

static void attend(const Tile *tile) {
    if (tile->rows <= LANES) attend_rows(1, tile);
    else if (tile->rows <= 2 * LANES || MAX_VECTORS == 2) attend_rows(2, tile);
    else attend_rows(MAX_VECTORS, tile);
}

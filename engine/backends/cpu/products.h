// Matrix products. A matrix is a row of panels, of two vectors of outputs each, and a panel is one thread's task.
//
// Inputs are taken GROUP at a time. A step multiplies one word of each row by the panel's weights for that word:
//   BFLOAT16  one vector, each word the weights of two outputs. Rows are floats.
//   INT16     two vectors of pairs of levels. Rows are levels.
//   INT8      one vector, each half of a word one input's weights for two outputs. Rows are levels.
// In integers, a group's steps are followed by what a level is worth: two vectors in a panel, and one float in a row.
#pragma once

#include "vectors.h"

typedef enum { BFLOAT16, INT16, INT8 } Format;
typedef enum { STORE, ADD, GATE } Ending;

enum {
    MAX_ROWS = REGISTERS == 32 ? 12 : 6,  // of a block, whose sums are in registers
    BAND = 288,                           // the rows that meet a group's weights while those are in the nearest cache
    STEPS = WEIGHTS == BFLOAT16 ? GROUP : GROUP / 2,
    ROW_WORDS = STEPS + 1,
    GROUP_VECTORS = WEIGHTS == BFLOAT16 ? STEPS : WEIGHTS == INT16 ? 2 * STEPS + 2 : STEPS + 2,
    BYTES_AHEAD = 1024,
};

typedef struct {
    const words *weights;  // [panels][length]
    const floats *bias;    // [panels][2]
    int64_t panels, inputs, length;
} Matrix;

typedef struct {
    Matrix matrix;
    int64_t rows;
    const word *in;  // [groups][rows][ROW_WORDS], as `group_row` writes it
    float *out;
    int64_t out_stride;
    Ending ending;
    float *const *updates;  // if not NULL: for each row, NULL or what an adapter adds to its products
} Product;

typedef struct {
    const words *weights;
    const word *in;
    floats (*sums)[2];
    const char *ahead;  // weights that are fetched while this block computes
    int64_t ahead_step;
} Block;

static void group_row(const float *in, int64_t inputs, int64_t row, int64_t rows, word *table) {
    for (int64_t start = 0; start < inputs; start += GROUP) {
        float padded[GROUP];
        const float *group = in + start;
        if (inputs - start < GROUP) group = memcpy(memset(padded, 0, sizeof(padded)), group, 4 * (inputs - start));
        word *out = table + (start / GROUP * rows + row) * ROW_WORDS;
        ((number *)out)[STEPS] = to_words(WEIGHTS != BFLOAT16, group, GROUP, out);
    }
}

INLINE void add_block(const int rows, const Format format, const int stride, int steps, const Block *block) {
    const bool integers = format != BFLOAT16;
    // Of 16 registers, none is left to keep it in.
    static const volatile uint32_t stored_top_half = 0xffff0000;
    const words *weights = block->weights;
    const word *in = block->in, *next_in = in + rows * stride;
    const char *ahead = block->ahead;
    Sums low[MAX_ROWS], high[MAX_ROWS];
    EACH(row, rows) clear(low + row), clear(high + row);
#pragma GCC unroll 1
    for (const word *end = in + steps; in < end; in++, next_in += rows, ahead += block->ahead_step) {
        __builtin_prefetch(ahead, 0, 2);
        if (format == INT16 && LANES == 16) __builtin_prefetch(ahead + 64, 0, 2);
        if (rows > MAX_ROWS / 2) __builtin_prefetch(next_in, 0, 3);
        words first = *weights++, second;
        if (format == INT16) second = *weights++;
        if (format == INT8) second = (words)((levels)first >> 8), first = (words)((levels)first << 8 >> 8);
        if (format == BFLOAT16) {
            second = first & (2 * rows + 4 < REGISTERS ? 0xffff0000 : stored_top_half);
            first <<= 16;
        }
        EACH(row, rows) {
            multiply_add(integers, low + row, spread(integers, first), in + row * stride);
            multiply_add(integers, high + row, spread(integers, second), in + row * stride);
        }
    }
    floats(*sums)[2] = block->sums;
    floats low_step = integers ? (floats)weights[0] : splat(1), high_step = integers ? (floats)weights[1] : splat(1);
    EACH(row, rows) {
        float step = integers ? ((const number *)in)[row * stride] : 1;
        sums[row][0] += value_of(integers, low + row) * (low_step * step);
        sums[row][1] += value_of(integers, high + row) * (high_step * step);
    }
}

// Each count of rows is a kernel of its own.
#define WITH(count) \
    if (count <= MAX_ROWS && rows == count) add_block(MIN(count, MAX_ROWS), WEIGHTS, ROW_WORDS, STEPS, block);

static void add_rows(int rows, const Block *block) {
    WITH(1) WITH(2) WITH(3) WITH(4) WITH(5) WITH(6) WITH(7) WITH(8) WITH(9) WITH(10) WITH(11) WITH(12)
}

static void begin_rows(const Product *product, int64_t panel, int64_t first, int rows, floats (*sums)[2]) {
    for (int row = 0; row < rows; row++) {
        const floats *update = product->updates ? (const floats *)product->updates[first + row] : NULL;
        EACH(half, 2) sums[row][half] = product->matrix.bias[2 * panel + half];
        if (update) EACH(half, 2) sums[row][half] += update[2 * panel + half];
    }
}

static void end_rows(Ending ending, int rows, floats (*sums)[2], float *out, int64_t stride) {
    for (int row = 0; row < rows; row++) {
        floats *target = (floats *)(out + row * stride);
        if (ending == GATE) target[0] = silu(sums[row][0]) * sums[row][1];
        if (ending == STORE) EACH(half, 2) target[half] = sums[row][half];
        if (ending == ADD) EACH(half, 2) target[half] += sums[row][half];
    }
}

static void multiply_panel(const void *job, int64_t panel) {
    const Product *product = job;
    const int64_t groups = PARTS(product->matrix.inputs, GROUP), stride = product->out_stride;
    const int width = product->ending == GATE ? LANES : 2 * LANES;
    _Alignas(64) floats sums[BAND][2];
    for (int64_t band = 0; band < product->rows; band += BAND) {
        const int count = MIN(BAND, product->rows - band), blocks = PARTS(count, MAX_ROWS);
        const int fewest = count / blocks, longer = count % blocks;
        // The blocks share the fetching of the next group's weights.
        Block block = {.weights = product->matrix.weights + panel * product->matrix.length,
                       .ahead_step = PARTS(sizeof(words[GROUP_VECTORS]), STEPS * blocks)};
        for (int64_t group = 0; group < groups; group++, block.weights += GROUP_VECTORS) {
            block.ahead = (const char *)(block.weights + (blocks > 1) * GROUP_VECTORS) + BYTES_AHEAD;
            for (int index = 0, first = 0; index < blocks; index++) {
                int rows = fewest + (index < longer);
                float *out = product->out + (band + first) * stride + panel * width;
                block.in = product->in + (group * product->rows + band + first) * ROW_WORDS;
                block.sums = sums + first;
                if (group == 0) begin_rows(product, panel, band + first, rows, block.sums);
                for (int row = 0; group == groups - 1 && row < rows; row++)
                    __builtin_prefetch(out + row * stride, 1), __builtin_prefetch(out + row * stride + width - 1, 1);
                add_rows(rows, &block);
                if (group == groups - 1) end_rows(product->ending, rows, block.sums, out, stride);
                block.ahead += block.ahead_step * STEPS;
                first += rows;
            }
        }
    }
}

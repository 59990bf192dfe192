// A block of rows times one panel of a matrix: bfloat16 weights, float32 arithmetic.
//
// A matrix is a row of panels. For each input, a panel holds one vector of words, and each word holds the
// weights of two outputs. A bfloat16 is the top half of a float32, so unpacking is one shift and one mask.
#pragma once

#include "vectors.h"

typedef enum { STORE, ADD, GATE } Ending;

enum { MAX_ROWS = REGISTERS == 32 ? 12 : 6 };

typedef struct {
    const words *weights;
    const floats *bias;
    int64_t length, out_stride;
    Ending ending;
    const char *ahead;  // memory that is fetched while this block computes
    int64_t ahead_step;
    float *const *updates;  // if not NULL: for each row, NULL or what an adapter adds to its products
    int64_t index;          // of the panel in its matrix
} Panel;

INLINE void begin_sums(const int rows, const Panel *panel, floats *low, floats *high) {
    EACH(row, rows) low[row] = panel->bias[0], high[row] = panel->bias[1];
    if (panel->updates) EACH(row, rows) {
        const floats *update = (const floats *)panel->updates[row];
        if (update) low[row] += update[2 * panel->index], high[row] += update[2 * panel->index + 1];
    }
}

INLINE void end_sums(const int rows, const Panel *panel, const floats *low, const floats *high, float *out) {
    EACH(row, rows) {
        floats *target = (floats *)(out + row * panel->out_stride);
        if (panel->ending == STORE) target[0] = low[row], target[1] = high[row];
        if (panel->ending == ADD) target[0] += low[row], target[1] += high[row];
        if (panel->ending == GATE) target[0] = silu(low[row]) * high[row];
    }
}

INLINE void float_block(const int rows, const Panel *panel, const float *in, float *out) {
    // Of 16 registers, none is left to keep it in.
    static const volatile uint32_t stored_top_half = 0xffff0000;
    floats low[MAX_ROWS], high[MAX_ROWS];
    begin_sums(rows, panel, low, high);
    const char *ahead = panel->ahead;
    const words *weights = panel->weights, *end = weights + panel->length;
    for (; weights < end; weights++, in++, ahead += panel->ahead_step) {
        __builtin_prefetch(ahead, 0, 2);
        uint32_t top_half = 2 * rows + 4 < REGISTERS ? 0xffff0000 : stored_top_half;
        floats first = (floats)(*weights << 16), second = (floats)(*weights & top_half);
        EACH(row, rows) {
            low[row] += in[row * STRIDE] * first;
            high[row] += in[row * STRIDE] * second;
        }
    }
    end_sums(rows, panel, low, high, out);
}

// Calls a block's function with its count of rows as a constant.
#define WITH(count, block) if (count <= MAX_ROWS && rows == count) block(MIN(count, MAX_ROWS), panel, in, out);
#define WITH_CONSTANT_ROWS(block)                                                                \
    WITH(1, block) WITH(2, block) WITH(3, block) WITH(4, block) WITH(5, block) WITH(6, block) \
    WITH(7, block) WITH(8, block) WITH(9, block) WITH(10, block) WITH(11, block) WITH(12, block)

static void float_rows(int rows, const Panel *panel, const float *in, float *out) { WITH_CONSTANT_ROWS(float_block) }

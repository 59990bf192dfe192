// Matrix products: bfloat16 weights, float32 arithmetic.
//
// A matrix is a row of panels. For each input, a panel holds one vector of words, and each word holds the
// weights of two outputs. A bfloat16 is the top half of a float32, so unpacking is one shift and one mask.
#pragma once

#include <omp.h>
#include <stddef.h>

#include "vectors.h"

typedef struct {
    const words *weights;  // [panels][inputs]
    const floats *bias;    // [panels][2]
    int64_t panels, inputs;
} Matrix;

typedef enum { STORE, ADD, GATE } Ending;

enum { MAX_ROWS = REGISTERS == 32 ? 12 : 5 };

typedef struct {
    const words *weights;
    const floats *bias;
    int64_t inputs, out_stride;
    Ending ending;
    const char *ahead;  // memory that is fetched while this block computes
    int64_t ahead_step;
    float *const *updates;  // if not NULL: for each row, NULL or what an adapter adds to its products
    int64_t index;          // of the panel in its matrix
} Panel;

INLINE void multiply_block(const int rows, const Panel *panel, const float *in, float *out) {
    floats low[MAX_ROWS], high[MAX_ROWS];
    EACH(row, rows) low[row] = panel->bias[0], high[row] = panel->bias[1];
    if (panel->updates) EACH(row, rows) {
        const floats *update = (const floats *)panel->updates[row];
        if (update) low[row] += update[2 * panel->index], high[row] += update[2 * panel->index + 1];
    }
    const char *ahead = panel->ahead;
    for (int64_t k = 0; k < panel->inputs; k++, ahead += panel->ahead_step) {
        __builtin_prefetch(ahead, 0, 2);
        words pair = panel->weights[k];
        floats first = (floats)(pair << 16), second = (floats)(pair & 0xffff0000);
        EACH(row, rows) {
            low[row] += in[row * STRIDE + k] * first;
            high[row] += in[row * STRIDE + k] * second;
        }
    }
    EACH(row, rows) {
        floats *target = (floats *)(out + row * panel->out_stride);
        if (panel->ending == STORE) target[0] = low[row], target[1] = high[row];
        if (panel->ending == ADD) target[0] += low[row], target[1] += high[row];
        if (panel->ending == GATE) target[0] = silu(low[row]) * high[row];
    }
}

static void multiply_rows(int rows, const Panel *panel, const float *in, float *out) {
#define FOR(count) if (count <= MAX_ROWS && rows == count) multiply_block(MIN(count, MAX_ROWS), panel, in, out);
    FOR(1) FOR(2) FOR(3) FOR(4) FOR(5) FOR(6) FOR(7) FOR(8) FOR(9) FOR(10) FOR(11) FOR(12)
#undef FOR
}

static int64_t first_panel(const Matrix *matrix, int thread) {
    return matrix->panels * thread / omp_get_num_threads();
}

// Every thread of the team calls this, and takes its share of the panels. `then` is the next matrix to be used.
static void multiply(const Matrix *matrix, const Matrix *then, int64_t rows, const float *in, float *out,
                     int64_t out_stride, Ending ending, float *const *updates) {
    int thread = omp_get_thread_num();
    int64_t end = first_panel(matrix, thread + 1), blocks = (rows + MAX_ROWS - 1) / MAX_ROWS;
    int64_t width = ending == GATE ? LANES : 2 * LANES;
    for (int64_t index = first_panel(matrix, thread); index < end && rows; index++) {
        const words *weights = matrix->weights + index * matrix->inputs;
        const words *next =
            index + 1 < end ? weights + matrix->inputs : then->weights + first_panel(then, thread) * then->inputs;
        Panel panel = {weights, matrix->bias + 2 * index, matrix->inputs, out_stride, ending, (const char *)next,
                       (sizeof(words) + blocks - 1) / blocks, NULL, index};
        for (int64_t block = 0; block < blocks; block++) {
            int64_t first = rows * block / blocks, count = rows * (block + 1) / blocks - first;
            panel.updates = updates ? updates + first : NULL;
            multiply_rows(count, &panel, in + first * STRIDE, out + first * out_stride + index * width);
            panel.ahead += panel.ahead_step * matrix->inputs;
        }
    }
#pragma omp barrier
}

// A small product of at most MAX_ROWS rows, on this thread alone.
static void multiply_alone(const Matrix *matrix, int rows, const float *in, float *out, int64_t out_stride) {
    for (int64_t index = 0; index < matrix->panels; index++) {
        const words *weights = matrix->weights + index * matrix->inputs;
        Panel panel = {weights, matrix->bias + 2 * index, matrix->inputs, out_stride, STORE,
                       (const char *)(weights + matrix->inputs), sizeof(words), NULL, index};
        multiply_rows(rows, &panel, in, out + index * 2 * LANES);
    }
}

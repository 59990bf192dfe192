// Matrix products: who takes which panels and rows, and in what order.
#pragma once

#include <omp.h>
#include <stddef.h>

#include "panel.h"
#if WEIGHT_GROUP
#include "integer_panel.h"
#endif

typedef struct {
    const words *weights;  // [panels][length]
    const floats *bias;    // [panels][2]
    int64_t panels, inputs, length;
} Matrix;

// The sizes change no result, only what stays in which cache. tuning.py times them.
typedef struct {
    int64_t block_rows;
    int64_t band_bytes;  // a block of rows meets this much of the weights before the next block does
    float *rounded;      // [tokens][STRIDE], for the input of an integer product
} Products;

static int64_t first_panel(const Matrix *matrix, int thread) {
    return matrix->panels * thread / omp_get_num_threads();
}

static Matrix panels_of(const Matrix *matrix, int64_t first, int64_t end) {
    return (Matrix){matrix->weights + first * matrix->length, matrix->bias + 2 * first, end - first, matrix->inputs,
                    matrix->length};
}

// Every thread of the team calls this, and takes its share of the panels. `then` is the next matrix to be used.
static void multiply(const Products *products, const Matrix *matrix, const Matrix *then, int64_t rows, const float *in,
                     float *out, int64_t out_stride, Ending ending, float *const *updates) {
#if WEIGHT_GROUP
#pragma omp for
    for (int64_t row = 0; row < rows; row++)
        round_row(in + row * STRIDE, matrix->inputs, products->rounded + row * STRIDE);
    in = products->rounded;
#define multiply_rows integer_rows
#else
#define multiply_rows float_rows
#endif
    int thread = omp_get_thread_num();
    int64_t end = first_panel(matrix, thread + 1), blocks = (rows + products->block_rows - 1) / products->block_rows;
    int64_t width = ending == GATE ? LANES : 2 * LANES, length = matrix->length;
    int64_t band = blocks > 1 ? products->band_bytes / (length * sizeof(words)) + 1 : 1;
    for (int64_t start = first_panel(matrix, thread); start < end && rows; start += band) {
        const words *next = start + band < end ? matrix->weights + (start + band) * length
                                               : then->weights + first_panel(then, thread) * then->length;
        Panel panel = {.length = length, .out_stride = out_stride, .ending = ending, .ahead = (const char *)next,
                       .ahead_step = (sizeof(words) + blocks - 1) / blocks};
        for (int64_t block = 0; block < blocks; block++) {
            int64_t first = rows * block / blocks, count = rows * (block + 1) / blocks - first;
            panel.updates = updates ? updates + first : NULL;
            for (panel.index = start; panel.index < MIN(start + band, end); panel.index++) {
                panel.weights = matrix->weights + panel.index * length, panel.bias = matrix->bias + 2 * panel.index;
                multiply_rows(count, &panel, in + first * STRIDE, out + first * out_stride + panel.index * width);
                panel.ahead += panel.ahead_step * length;
            }
        }
    }
#pragma omp barrier
}

// A small product of at most MAX_ROWS rows, in floats and on this thread alone.
static void multiply_alone(const Matrix *matrix, int rows, const float *in, float *out, int64_t out_stride) {
    for (int64_t index = 0; index < matrix->panels; index++) {
        const words *weights = matrix->weights + index * matrix->length;
        Panel panel = {weights, matrix->bias + 2 * index, matrix->length, out_stride, STORE,
                       (const char *)(weights + matrix->length), sizeof(words), NULL, index};
        float_rows(rows, &panel, in, out + index * 2 * LANES);
    }
}

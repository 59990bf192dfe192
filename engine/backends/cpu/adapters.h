// Low-rank updates for the rows that have an adapter, always in floats. weights.py and decoder.py mirror the structs.
#pragma once

#include "products.h"

enum { ATTENTION_IN, ATTENTION_OUT, GATE_AND_UP, DOWN, MATRICES };
enum { ADAPTED_ROWS = 4 };

typedef struct {
    Matrix a, b;  // b's outputs lie as those of the matrix that it updates; with no panels there is no update
    float scale;
} Update;

typedef struct {
    int64_t first, rows;                // at most ADAPTED_ROWS
    const Update (*updates)[MATRICES];  // for each of the adapter's layers
} AdaptedRows;

typedef struct {
    const AdaptedRows *blocks;
    int64_t count;
    float *low_rank;  // [tokens][STRIDE]
    float *products;  // [tokens][2 * STRIDE]
    float **of_row;   // [tokens], all NULL at first
} Adapters;

// It reads ADAPTED_ROWS rows, so the tables have that many to spare, and writes only those that are its own.
static void multiply_small(const Matrix *matrix, int rows, const float *in, float *out, int64_t out_stride) {
    for (int64_t panel = 0; panel < matrix->panels; panel++) {
        const words *weights = matrix->weights + panel * matrix->length;
        floats sums[ADAPTED_ROWS][2] = {0};
        Block block = {weights, (const word *)in, sums, (const char *)weights + BYTES_AHEAD, sizeof(words)};
        add_block(ADAPTED_ROWS, BFLOAT16, STRIDE, matrix->inputs, &block);
        end_rows(STORE, rows, sums, out + panel * 2 * LANES, out_stride);
    }
}

// Fills in `of_row` for one block, as a `Product` takes its updates.
static void update_rows(const Adapters *adapters, const AdaptedRows *block, int layer, int matrix, const float *in) {
    const Update *update = &block->updates[layer][matrix];
    float *low_rank = adapters->low_rank + block->first * STRIDE;
    float *products = adapters->products + block->first * 2 * STRIDE;
    multiply_small(&update->a, block->rows, in + block->first * STRIDE, low_rank, STRIDE);
    for (int row = 0; row < block->rows; row++) {
        for (int i = 0; i < update->b.inputs; i++) low_rank[row * STRIDE + i] *= update->scale;
        adapters->of_row[block->first + row] = update->b.panels ? products + row * 2 * STRIDE : NULL;
    }
    multiply_small(&update->b, block->rows, low_rank, products, 2 * STRIDE);
}

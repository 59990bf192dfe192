// Low-rank updates for the rows that have an adapter. weights.py and decoder.py mirror the structs.
#pragma once
#include "linear.h"

enum { ATTENTION_IN, ATTENTION_OUT, GATE_AND_UP, DOWN, MATRICES };

typedef struct {
    Matrix a, b;  // b's outputs lie as those of the matrix that it updates; with no panels there is no update
    float scale;
} Update;

typedef struct {
    int64_t first, rows;                // at most MAX_ROWS
    const Update (*updates)[MATRICES];  // for each of the adapter's layers
} AdaptedRows;

typedef struct {
    const AdaptedRows *blocks;
    int64_t count;
    float *low_rank;   // [tokens][STRIDE]
    float *products;   // [tokens][2 * STRIDE]
    float **of_row;    // [tokens], all NULL at first
} Adapters;

// Every thread of the team calls this. It gives what `multiply` takes as its updates.
static float *const *updates_for(const Adapters *adapters, int layer, int matrix, int64_t rows, const float *in) {
    if (!adapters->count || adapters->blocks[0].first >= rows) return NULL;
#pragma omp for schedule(dynamic)
    for (int64_t index = 0; index < adapters->count; index++) {
        const AdaptedRows *block = adapters->blocks + index;
        if (block->first >= rows) continue;
        const Update *update = &block->updates[layer][matrix];
        float *low_rank = adapters->low_rank + block->first * STRIDE;
        float *products = adapters->products + block->first * 2 * STRIDE;
        multiply_alone(&update->a, block->rows, in + block->first * STRIDE, low_rank, STRIDE);
        for (int row = 0; row < block->rows; row++) {
            for (int i = 0; i < update->b.inputs; i++) low_rank[row * STRIDE + i] *= update->scale;
            adapters->of_row[block->first + row] = update->b.panels ? products + row * 2 * STRIDE : NULL;
        }
        multiply_alone(&update->b, block->rows, low_rank, products, 2 * STRIDE);
    }
    return adapters->of_row;
}

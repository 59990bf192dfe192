// One packed pass of a Llama-shaped model. decoder.py defines the sizes, and mirrors the structs.
// Every table of activations has one row of STRIDE floats for each token.

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "adapters.h"
#include "attention.h"
#include "linear.h"

typedef struct {
    Matrix attention_in, attention_out, gate_and_up, down;
    const float *attention_norm, *feed_forward_norm, *query_norm, *key_norm;
    float *keys, *values;  // [KEY_HEADS][pool_cells][HEAD_SIZE]
} Layer;

typedef struct {
    const Layer *layers;
    const float *final_norm;
    Matrix head;
    int64_t pool_cells;
} Network;

typedef struct {
    int64_t tokens, tile_count, wanted_count, tap_count, threads;
    float *hidden, *narrow, *wide, *logits, *tapped;
    const float *cos, *sin;  // [tokens][HEAD_SIZE]
    const int64_t *written, *wanted;
    const int64_t *tap_rows, *tap_layers;  // the hidden states that are copied to `tapped`
    const int32_t (*tiles)[4];  // first token, tokens, first key, keys
    const int32_t *cells;
    const uint32_t *seen_by;
    const int64_t *rows_in_layer;  // the rows of an adapter come last, and leave after its layers
    const volatile bool *interrupt;
    Products products;
    Adapters adapters;
} Pass;

static void normalize(const float *in, const float *weight, int size, float *out) {
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int i = 0; i < size; i++) squares += in[i] * in[i];
    float scale = 1 / sqrtf(squares / size + EPSILON);
    for (int i = 0; i < size; i++) out[i] = in[i] * scale * weight[i];
}

static void normalize_rows(const Pass *pass, int64_t rows, const float *weight) {
#pragma omp for
    for (int64_t row = 0; row < rows; row++)
        normalize(pass->hidden + row * STRIDE, weight, HIDDEN, pass->narrow + row * STRIDE);
}

static void rotate(float *restrict head, const float *norm, const Pass *pass, int64_t token) {
    const float *cos = pass->cos + token * HEAD_SIZE, *sin = pass->sin + token * HEAD_SIZE;
    if (norm) normalize(head, norm, HEAD_SIZE, head);
    for (int d = 0; d < HEAD_SIZE / 2; d++) {
        float first = head[d], second = head[d + HEAD_SIZE / 2];
        head[d] = first * cos[d] - second * sin[d];
        head[d + HEAD_SIZE / 2] = second * cos[d] + first * sin[d];
    }
}

static void rotate_queries(const Layer *layer, const Pass *pass, int64_t row, int64_t token) {
    for (int head = 0; head < HEADS; head++)
        rotate(pass->wide + row * STRIDE + head * HEAD_SIZE, layer->query_norm, pass, token);
}

static void store_keys_and_values(const Network *network, const Layer *layer, const Pass *pass, int64_t token) {
    float *keys = pass->wide + token * STRIDE + HEADS * HEAD_SIZE;
    for (int head = 0; head < KEY_HEADS; head++) {
        int64_t place = (head * network->pool_cells + pass->written[token]) * HEAD_SIZE;
        rotate(keys + head * HEAD_SIZE, layer->key_norm, pass, token);
        memcpy(layer->keys + place, keys + head * HEAD_SIZE, sizeof(float[HEAD_SIZE]));
        memcpy(layer->values + place, keys + (KEY_HEADS + head) * HEAD_SIZE, sizeof(float[HEAD_SIZE]));
    }
}

static void project(const Network *network, int index, const Pass *pass, int64_t rows) {
    const Layer *layer = network->layers + index;
    multiply(&pass->products, &layer->attention_in, &layer->attention_out, rows, pass->narrow, pass->wide, STRIDE, STORE,
             updates_for(&pass->adapters, index, ATTENTION_IN, rows, pass->narrow));
#pragma omp for
    for (int64_t token = 0; token < rows; token++)
        rotate_queries(layer, pass, token, token), store_keys_and_values(network, layer, pass, token);
}

// Of the last layer, later passes need only the keys and values. So the wanted rows move to the front, and go on alone.
static void project_last(const Network *network, const Layer *layer, const Pass *pass, int64_t rows) {
    enum { QUERIES = HEADS * HEAD_SIZE, WIDTH = 2 * LANES };
    const Matrix queries = panels_of(&layer->attention_in, 0, (QUERIES + WIDTH - 1) / WIDTH);
    const Matrix rest = panels_of(&layer->attention_in, QUERIES / WIDTH, layer->attention_in.panels);
    multiply(&pass->products, &rest, &queries, rows, pass->narrow, pass->wide + QUERIES / WIDTH * WIDTH, STRIDE, STORE,
             NULL);
#pragma omp for
    for (int64_t token = 0; token < rows; token++) store_keys_and_values(network, layer, pass, token);
#pragma omp single
    for (int64_t row = 0; row < pass->wanted_count; row++) {
        memmove(pass->hidden + row * STRIDE, pass->hidden + pass->wanted[row] * STRIDE, sizeof(float[HIDDEN]));
        memmove(pass->narrow + row * STRIDE, pass->narrow + pass->wanted[row] * STRIDE, sizeof(float[HIDDEN]));
    }
    multiply(&pass->products, &queries, &layer->attention_out, pass->wanted_count, pass->narrow, pass->wide, STRIDE,
             STORE, NULL);
#pragma omp for
    for (int64_t row = 0; row < pass->wanted_count; row++) rotate_queries(layer, pass, row, pass->wanted[row]);
}

// `tokens` has the token of each row, in order. If it is NULL, each row is its own token.
static void attend_tiles(const Network *network, const Layer *layer, const Pass *pass, int64_t rows,
                         const int64_t *tokens) {
#pragma omp for collapse(2) schedule(dynamic)
    for (int head = 0; head < KEY_HEADS; head++)
        for (int64_t index = 0; index < pass->tile_count; index++) {
            const int32_t *tile = pass->tiles[index];
            uint32_t bits[32];
            int64_t first = tokens ? 0 : tile[0], count = 0;
            while (tokens && first < rows && tokens[first] < tile[0]) first++;
            for (int64_t row = first; row < rows && (tokens ? tokens[row] : row) < tile[0] + tile[1]; row++)
                bits[count++] = 1u << ((tokens ? tokens[row] : row) - tile[0]);
            int64_t place = first * STRIDE + head * GROUP * HEAD_SIZE, table = head * network->pool_cells * HEAD_SIZE;
            if (count)
                attend(&(Tile){pass->wide + place, pass->narrow + place, count * GROUP, bits, layer->keys + table,
                               layer->values + table, pass->cells + tile[2], pass->seen_by + tile[2], tile[3]});
        }
}

static void tap_inputs_of(int layer, const Pass *pass) {
#pragma omp for nowait
    for (int64_t tap = 0; tap < pass->tap_count; tap++)
        if (pass->tap_layers[tap] == layer)
            memcpy(pass->tapped + tap * HIDDEN, pass->hidden + pass->tap_rows[tap] * STRIDE, sizeof(float[HIDDEN]));
}

// False if it was interrupted.
bool forward(const Network *network, const Pass *pass) {
    bool stopped = false;
#pragma omp parallel num_threads(pass->threads)
    {
        int64_t rows = 0;
        const Adapters *adapters = &pass->adapters;
        const Products *products = &pass->products;
        for (int index = 0; index < LAYERS && !stopped; index++) {
            const Layer *layer = network->layers + index;
            const Matrix *next = index + 1 < LAYERS ? &layer[1].attention_in : &network->head;
            tap_inputs_of(index, pass);
            rows = pass->rows_in_layer[index];
            normalize_rows(pass, rows, layer->attention_norm);
            if (index + 1 < LAYERS) project(network, index, pass, rows);
            else project_last(network, layer, pass, rows), rows = pass->wanted_count;
            attend_tiles(network, layer, pass, rows, index + 1 < LAYERS ? NULL : pass->wanted);
            multiply(products, &layer->attention_out, &layer->gate_and_up, rows, pass->narrow, pass->hidden, STRIDE, ADD,
                     updates_for(adapters, index, ATTENTION_OUT, rows, pass->narrow));
            normalize_rows(pass, rows, layer->feed_forward_norm);
            multiply(products, &layer->gate_and_up, &layer->down, rows, pass->narrow, pass->wide, STRIDE, GATE,
                     updates_for(adapters, index, GATE_AND_UP, rows, pass->narrow));
            // One thread reads it, a barrier away from where the others look, so that they all stop at one layer.
            if (omp_get_thread_num() == 0) stopped = *pass->interrupt;
            multiply(products, &layer->down, next, rows, pass->wide, pass->hidden, STRIDE, ADD,
                     updates_for(adapters, index, DOWN, rows, pass->wide));
        }
        if (stopped) rows = 0;
        normalize_rows(pass, rows, network->final_norm);
        multiply(products, &network->head, &network->layers->attention_in, rows, pass->narrow, pass->logits,
                 network->head.panels * 2 * LANES, STORE, NULL);
    }
    return !stopped;
}

int lanes(void) { return LANES; }

int max_block_rows(void) { return MAX_ROWS; }

int max_tile_vectors(void) { return MAX_VECTORS; }

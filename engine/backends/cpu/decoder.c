// One packed pass of a Llama-shaped model. decoder.py defines the sizes, and mirrors the structs.
// Every table of activations has one row of STRIDE floats for each token.

#include "adapters.h"
#include "attention.h"
#include "products.h"
#include "team.h"

enum { QUERIES = HEADS * HEAD_SIZE, ROWS_A_TASK = 4 };

typedef struct {
    Matrix matrices[MATRICES];
    const float *attention_norm, *feed_forward_norm, *query_norm, *key_norm;
    const float (*steps)[KEY_HEADS];  // what a level of the cache is worth: for keys, and for values
} Layer;

typedef struct {
    const Layer *layers;
    const float *final_norm;
    Matrix head;
} Network;

typedef struct {
    int64_t tile_count, wanted_count, tap_count, threads;
    int64_t layer_bytes, head_bytes;  // the strides of `keys` and `values`
    char *keys, *values;              // [LAYERS][KEY_HEADS][cells][CELL_WORDS]
    float *hidden, *narrow, *wide;
    word *grouped;  // the input of the next product
    float *logits, *tapped;
    const float *cos, *sin;  // [tokens][HEAD_SIZE]
    const int64_t *written, *wanted;
    const int64_t *tap_rows, *tap_layers;  // the hidden states that are copied to `tapped`
    const int32_t (*tiles)[4];             // first token, tokens, first key, keys
    const int32_t *cells;
    const uint32_t *seen_by;
    const int64_t *rows_in_layer;  // the rows of an adapter come last, and leave after its layers
    const volatile bool *interrupt;
    Adapters adapters;
} Pass;

// Where a pass has got to. It is the job of every task but a product's.
typedef struct Stage Stage;
typedef void RowWork(const Stage *stage, int64_t row);
struct Stage {
    const Pass *pass;
    Team *team;
    const Layer *layer;
    int index, matrix;
    int64_t rows;
    const int64_t *tokens;  // of each row, in order; NULL while each row is its own token
    RowWork *row_work;
    const float *norm;  // if not NULL, the next product's input is the hidden state, normalized
    float *in;
    int64_t inputs;
};

static void do_rows(const void *job, int64_t task) {
    const Stage *stage = job;
    for (int64_t row = task * ROWS_A_TASK; row < MIN((task + 1) * ROWS_A_TASK, stage->rows); row++)
        stage->row_work(stage, row);
}

static void for_each_row(Stage *stage, RowWork *work) {
    stage->row_work = work;
    share(stage->team, do_rows, stage, PARTS(stage->rows, ROWS_A_TASK));
}

INLINE void normalize(const float *in, const float *weight, const int size, float *out) {
    float scale = 1 / sqrtf(squares_of(in, size) / size + EPSILON);
    for (int i = 0; i < size; i++) out[i] = in[i] * scale * weight[i];
}

static void take_row(const Stage *stage, int64_t row) {
    float *in = stage->in + row * STRIDE;
    if (stage->norm) normalize(stage->pass->hidden + row * STRIDE, stage->norm, HIDDEN, in);
    group_row(in, stage->inputs, row, stage->rows, stage->pass->grouped);
}

static void adapt(const void *job, int64_t index) {
    const Stage *stage = job;
    const Adapters *adapters = &stage->pass->adapters;
    if (adapters->blocks[index].first < stage->rows)
        update_rows(adapters, adapters->blocks + index, stage->index, stage->matrix, stage->in);
}

static void multiply(Stage *stage, Matrix matrix, const float *norm, float *in, Ending ending, float *out,
                     int64_t stride) {
    const Adapters *adapters = &stage->pass->adapters;
    const bool adapted = adapters->count && adapters->blocks[0].first < stage->rows;
    stage->norm = norm;
    stage->in = in;
    stage->inputs = matrix.inputs;
    for_each_row(stage, take_row);
    share(stage->team, adapt, stage, adapted ? adapters->count : 0);
    float *const *updates = adapted ? adapters->of_row : NULL;
    Product product = {matrix, stage->rows, stage->pass->grouped, out, stride, ending, updates};
    share(stage->team, multiply_panel, &product, stage->rows ? matrix.panels : 0);
}

static void project(Stage *stage, int matrix, const float *norm, float *in, Ending ending, float *out) {
    stage->matrix = matrix;
    multiply(stage, stage->layer->matrices[matrix], norm, in, ending, out, STRIDE);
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

static word *table_of(const Stage *stage, char *pool, int head) {
    return (word *)(pool + stage->index * stage->pass->layer_bytes + head * stage->pass->head_bytes);
}

// The model's own weights cannot pass LENGTH. Only an adapter could, and is then held to it.
static void store(const float *restrict head, float step, word *restrict cell) {
    if (!INTEGER_CACHE) memcpy(cell, head, sizeof(float[HEAD_SIZE]));
    for (int d = 0; INTEGER_CACHE && d < HEAD_SIZE; d++) {
        float held = MIN(head[d] * (1 / step), LENGTH);
        ((level *)cell)[d] = nearest(held > -LENGTH ? held : -LENGTH);
    }
}

static void store_keys_and_values(const Stage *stage, int64_t token) {
    const Pass *pass = stage->pass;
    const int64_t place = pass->written[token] * CELL_WORDS;
    for (int head = 0; head < KEY_HEADS; head++) {
        float *key = pass->wide + token * STRIDE + QUERIES + head * HEAD_SIZE;
        rotate(key, stage->layer->key_norm, pass, token);
        store(key, stage->layer->steps[0][head], table_of(stage, pass->keys, head) + place);
        store(key + KEY_HEADS * HEAD_SIZE, stage->layer->steps[1][head], table_of(stage, pass->values, head) + place);
    }
}

// Of the last layer, later passes need only the keys and values. So the wanted rows move to the front, and go on alone.
static void project_last(Stage *stage) {
    enum { WIDTH = 2 * LANES, SKIPPED = QUERIES / WIDTH };
    const Pass *pass = stage->pass;
    Matrix queries = stage->layer->matrices[ATTENTION_IN], rest = queries;
    queries.panels = PARTS(QUERIES, WIDTH);
    rest.panels -= SKIPPED;
    rest.weights += SKIPPED * rest.length;
    rest.bias += SKIPPED * 2;
    multiply(stage, rest, stage->layer->attention_norm, pass->narrow, STORE, pass->wide + SKIPPED * WIDTH, STRIDE);
    for_each_row(stage, store_keys_and_values);
    stage->rows = pass->wanted_count;
    stage->tokens = pass->wanted;
    for (int64_t row = 0; row < stage->rows; row++)
        memmove(pass->hidden + row * STRIDE, pass->hidden + pass->wanted[row] * STRIDE, sizeof(float[HIDDEN]));
    multiply(stage, queries, stage->layer->attention_norm, pass->narrow, STORE, pass->wide, STRIDE);
}

static int64_t token_of(const Stage *stage, int64_t row) { return stage->tokens ? stage->tokens[row] : row; }

static void attend_tile(const void *job, int64_t task) {
    const Stage *stage = job;
    const Pass *pass = stage->pass;
    const int32_t *tile = pass->tiles[task % pass->tile_count], head = task / pass->tile_count;
    uint32_t bits[32];
    int64_t first = stage->tokens ? 0 : tile[0], count = 0;
    while (first < stage->rows && token_of(stage, first) < tile[0]) first++;
    for (int64_t row = first; row < stage->rows && token_of(stage, row) < tile[0] + tile[1]; row++) {
        bits[count++] = 1u << (token_of(stage, row) - tile[0]);
        for (int own = head * SHARING; own < (head + 1) * SHARING; own++)
            rotate(pass->wide + row * STRIDE + own * HEAD_SIZE, stage->layer->query_norm, pass, token_of(stage, row));
    }
    const int64_t place = first * STRIDE + head * SHARING * HEAD_SIZE;
    if (count)
        attend(&(Tile){pass->wide + place, pass->narrow + place, count * SHARING, bits,
                       table_of(stage, pass->keys, head), table_of(stage, pass->values, head),
                       stage->layer->steps[0][head], stage->layer->steps[1][head],
                       pass->cells + tile[2], pass->seen_by + tile[2], tile[3]});
}

// False if it was interrupted.
bool forward(const Network *network, const Pass *pass) {
    Stage stage = {pass, team_of(pass->threads)};
    rouse(stage.team);
    for (; stage.index < LAYERS; stage.index++) {
        const Layer *layer = stage.layer = network->layers + stage.index;
        for (int64_t tap = 0; tap < pass->tap_count; tap++)
            if (pass->tap_layers[tap] == stage.index)
                memcpy(pass->tapped + tap * HIDDEN, pass->hidden + pass->tap_rows[tap] * STRIDE, sizeof(float[HIDDEN]));
        stage.rows = pass->rows_in_layer[stage.index];
        if (stage.index + 1 < LAYERS) {
            project(&stage, ATTENTION_IN, layer->attention_norm, pass->narrow, STORE, pass->wide);
            for_each_row(&stage, store_keys_and_values);
        } else project_last(&stage);
        share(stage.team, attend_tile, &stage, KEY_HEADS * pass->tile_count);
        project(&stage, ATTENTION_OUT, NULL, pass->narrow, ADD, pass->hidden);
        project(&stage, GATE_AND_UP, layer->feed_forward_norm, pass->narrow, GATE, pass->wide);
        project(&stage, DOWN, NULL, pass->wide, ADD, pass->hidden);
        if (*pass->interrupt) return false;
    }
    const int64_t stride = network->head.panels * 2 * LANES;
    multiply(&stage, network->head, network->final_norm, pass->narrow, STORE, pass->logits, stride);
    return true;
}

const int lanes = LANES, tile_rows = MAX_VECTORS * LANES, adapted_rows = ADAPTED_ROWS;

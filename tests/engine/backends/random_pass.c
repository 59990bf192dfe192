// Runs decoder.c once on seeded random weights, and prints the logits. It is for CPUs that Python does not run on.
#include <stdio.h>

#include "../../../engine/backends/cpu/decoder.c"

enum { TOKENS = 75, TILE = 2 * LANES / SHARING, WIDTH = 2 * LANES, FEED_FORWARD = 100, VOCABULARY = 48 };

static float uniform(void) {
    static uint32_t state = 1;
    return (int32_t)(state = state * 1664525 + 1013904223) / 0x1p31f;
}

static float *random_floats(int count, float middle, float reach) {
    float *numbers = malloc(sizeof(float[count]));
    for (int i = 0; i < count; i++) numbers[i] = middle + reach * uniform();
    return numbers;
}

static uint16_t random_half(void) {
    float weight = uniform() / 4;
    if (WEIGHTS == BFLOAT16) return *(word *)&weight >> 16;
    return (int)(weight * (WEIGHTS == INT16 ? 16000 : 131000));
}

static Matrix random_matrix(int outputs, int inputs) {
    int panels = PARTS(outputs, WIDTH), length = PARTS(inputs, GROUP) * GROUP_VECTORS;
    word *weights = malloc(sizeof(words[panels * length]));
    for (int i = 0; i < panels * length * LANES; i++) {
        weights[i] = random_half();
        weights[i] |= (uint32_t)random_half() << 16;
        if (WEIGHTS != BFLOAT16 && i / LANES % GROUP_VECTORS >= GROUP_VECTORS - 2)
            ((number *)weights)[i] = (1 + uniform() / 2) / (WEIGHTS == INT16 ? 16000 : 512);
    }
    return (Matrix){(words *)weights, (floats *)random_floats(panels * WIDTH, 0, 0.1f), panels, inputs, length};
}

int main(void) {
    static Layer layers[LAYERS];
    static float narrow[TOKENS * STRIDE], wide[TOKENS * STRIDE], logits[TOKENS * VOCABULARY];
    static word grouped[2 * TOKENS * STRIDE], pool[2][LAYERS][KEY_HEADS][TOKENS][CELL_WORDS];
    static int32_t tiles[TOKENS][4], cells[TOKENS * TOKENS];
    static uint32_t seen_by[TOKENS * TOKENS];
    static int64_t tokens[TOKENS], rows[LAYERS];
    static bool interrupt;
    const int sizes[MATRICES][2] = {{QUERIES + 2 * KEY_HEADS * HEAD_SIZE, HIDDEN}, {HIDDEN, QUERIES},
                                    {2 * FEED_FORWARD, HIDDEN}, {HIDDEN, FEED_FORWARD}};
    for (int index = 0; index < LAYERS; index++) {
        for (int i = 0; i < MATRICES; i++) layers[index].matrices[i] = random_matrix(sizes[i][0], sizes[i][1]);
        layers[index].attention_norm = layers[index].feed_forward_norm = random_floats(HIDDEN, 1, 0.2f);
        layers[index].steps = (void *)random_floats(2 * KEY_HEADS, INTEGER_CACHE ? 5e-4f : 1, 0);
        rows[index] = TOKENS;
    }
    Network network = {layers, layers->attention_norm, random_matrix(VOCABULARY, HIDDEN)};
    Pass pass = {.wanted_count = TOKENS, .threads = 3, .layer_bytes = sizeof(pool[0][0]),
                 .head_bytes = sizeof(pool[0][0][0]), .keys = (char *)pool[0], .values = (char *)pool[1],
                 .narrow = narrow, .wide = wide, .grouped = grouped, .logits = logits, .written = tokens,
                 .wanted = tokens, .tiles = tiles, .cells = cells, .seen_by = seen_by, .rows_in_layer = rows,
                 .interrupt = &interrupt};
    pass.hidden = random_floats(TOKENS * STRIDE, 0, 1);
    pass.cos = pass.sin = random_floats(TOKENS * HEAD_SIZE, 0.5f, 0.3f);
    for (int token = 0; token < TOKENS; token++) tokens[token] = token;
    for (int first = 0, entry = 0; first < TOKENS; first += TILE) {
        int end = MIN(first + TILE, TOKENS);
        memcpy(tiles[pass.tile_count++], (int32_t[]){first, end - first, entry, end}, sizeof(*tiles));
        for (int cell = 0; cell < end; cell++, entry++)
            cells[entry] = cell, seen_by[entry] = ~0u << (cell < first ? 0 : cell - first);
    }
    forward(&network, &pass);
    for (int i = 0; i < TOKENS * VOCABULARY; i++) printf("%f\n", logits[i]);
}

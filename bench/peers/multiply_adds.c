// Multiply-adds on registers alone, which no product can outrun.
#include "../../engine/backends/cpu/vectors.h"

enum { SUMS = REGISTERS * 3 / 4 };

volatile int zero = 0;
volatile word one = INTEGERS ? 0x00010001 : 0x3f800000;

// Gives the operations that it did. The sums themselves count them, so no compiler can leave the loop out.
double multiply_adds(int steps) {
    Sums sums[SUMS];
    word factor = one;
    words vector = one - (words){0};
    double done = 0;
    EACH(i, SUMS) sums[i].real = splat(zero), sums[i].whole = zero - (ints){0};
    for (int step = 0; step < steps; step++) EACH(i, SUMS) multiply_add(INTEGERS, sums + i, vector, &factor);
    EACH(i, SUMS) done += value_of(INTEGERS, sums + i)[0];
    return 2 * LANES * done;
}

const char *instruction_set(void) {
#if defined(__aarch64__)
    return "NEON";
#else
    return LANES == 16 ? "AVX-512" : LANES == 8 ? "AVX2" : "neither AVX2 nor NEON";
#endif
}

// Multiply-adds on registers alone, which no product can outrun.
#include "../../engine/backends/cpu/vectors.h"

enum { SUMS = REGISTERS * 3 / 4 };

volatile float zero = 0, one = 1;

// Gives the operations that it did. The sums themselves count them, so no compiler can leave the loop out.
double multiply_adds(int threads, int steps) {
    double done = 0;
#pragma omp parallel num_threads(threads) reduction(+ : done)
    {
        floats sums[SUMS], factor = splat(one), addend = splat(one), total = {0};
        _Pragma("GCC unroll 24") for (int i = 0; i < SUMS; i++) sums[i] = splat(zero);
        for (int step = 0; step < steps; step++)
            _Pragma("GCC unroll 24") for (int i = 0; i < SUMS; i++) sums[i] = sums[i] * factor + addend;
        _Pragma("GCC unroll 24") for (int i = 0; i < SUMS; i++) total += sums[i];
        for (int lane = 0; lane < LANES; lane++) done += total[lane];
    }
    return 2 * done;
}

const char *instruction_set(void) {
#if defined(__AVX512F__)
    return "AVX-512";
#elif defined(__AVX2__)
    return "AVX2";
#elif defined(__aarch64__)
    return "NEON";
#else
    return "neither AVX2 nor NEON";
#endif
}

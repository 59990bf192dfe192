// Multiply-adds on registers alone, which no product can outrun.
#include "../../engine/backends/cpu/vectors.h"

enum { SUMS = REGISTERS * 3 / 4 };

volatile float seed = 0.5f;

// Gives the operations that it did.
double multiply_adds(int threads, int steps) {
#pragma omp parallel num_threads(threads)
    {
        floats sums[SUMS], factor = splat(seed), addend = splat(seed), total = {0};
        _Pragma("GCC unroll 24") for (int i = 0; i < SUMS; i++) sums[i] = splat(seed + i);
        for (int step = 0; step < steps; step++)
            _Pragma("GCC unroll 24") for (int i = 0; i < SUMS; i++) sums[i] = sums[i] * factor + addend;
        _Pragma("GCC unroll 24") for (int i = 0; i < SUMS; i++) total += sums[i];
        volatile floats kept = total;
        (void)kept;
    }
    return 2.0 * LANES * SUMS * threads * steps;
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

// Vectors as wide as the CPU's registers, in the portable notation of GCC and Clang.
#pragma once

#include <stdint.h>

#if defined(__AVX512F__)
enum { LANES = 16, REGISTERS = 32 };
#elif defined(__AVX__)
enum { LANES = 8, REGISTERS = 16 };
#elif defined(__aarch64__)
enum { LANES = 4, REGISTERS = 32 };
#else
enum { LANES = 4, REGISTERS = 16 };
#endif

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

// With a constant count, an inlined and unrolled loop keeps its array of sums in registers.
#define INLINE static inline __attribute__((always_inline))
#define EACH(index, count) _Pragma("GCC unroll 16") for (int index = 0; index < (count); index++)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define LOG2_E 1.44269504f

INLINE floats splat(float value) { return value - (floats){0}; }

INLINE floats choose(words where, floats yes, floats no) {
    return (floats)((where & (words)yes) | (~where & (words)no));
}

INLINE floats larger(floats a, floats b) { return choose((words)(a > b), a, b); }

// 2^x for x <= 0, to float32's precision. Far below zero it is exactly 0, so hidden keys add nothing at all.
INLINE floats power_of_two(floats x) {
    const float rounding = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
    floats rounded = x + rounding, rest = x - (rounded - rounding);
    floats series = 1.5403530e-4f * rest + 1.3333558e-3f;
    series = (((series * rest + 9.6181291e-3f) * rest + 5.5504109e-2f) * rest + 0.24022651f) * rest + 0.69314718f;
    floats whole = (floats)(((words)rounded + 127) << 23);
    return choose((words)(x < -80.0f), splat(0), (series * rest + 1.0f) * whole);
}

INLINE floats silu(floats x) {
    floats small = power_of_two(-larger(x, -x) * LOG2_E);
    return x * choose((words)(x < 0.0f), small, splat(1)) / (small + 1.0f);
}

// Vectors as wide as the CPU's registers, in the portable notation of GCC and Clang.
//
// A word is a float, or a pair of 16-bit integers, called levels. The constant `integers` tells a kernel which.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#if defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#if defined(__AVX512BW__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
#if LANES == 16 || defined(__aarch64__)
enum { REGISTERS = 32 };
#else
enum { REGISTERS = 16 };
#endif

typedef uint32_t word __attribute__((may_alias));
typedef float number __attribute__((may_alias));
typedef int16_t level __attribute__((may_alias));
typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef int16_t levels __attribute__((vector_size(4 * LANES)));

// With a constant count, an inlined and unrolled loop keeps its array of sums in registers.
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 24")
#endif
#define EACH(index, count) UNROLLED for (int index = 0; index < (count); index++)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define PARTS(count, size) (((count) + (size) - 1) / (size))
#define LOG2_E 1.44269504f
// Adding this leaves the nearest integer in a float's low bits.
#define ROUNDING 0x1.8p23f
// Levels are scaled to this length, as a vector, and their partners to at most twice it. No sum of their products can
// then pass 32 bits, whatever its outliers, and the rest of 2^15 is room for rounding.
#define LENGTH 32700.0f

INLINE floats splat(float value) { return value - (floats){0}; }

INLINE floats choose(words where, floats yes, floats no) {
    return (floats)((where & (words)yes) | (~where & (words)no));
}

INLINE floats larger(floats a, floats b) {
#if LANES > 4
    __asm__("vmaxps %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    return a;
#else
    return choose((words)(a > b), a, b);
#endif
}

// Orders a vector of pairs as `multiply_add` takes it. NEON multiplies halves of a vector, and not neighbours.
INLINE words spread(const bool integers, words pairs) {
#if defined(__aarch64__)
    if (integers) return (words)__builtin_shufflevector((levels)pairs, (levels)pairs, 0, 2, 4, 6, 1, 3, 5, 7);
#endif
    return pairs;
}

// Adds to each sum the products of both halves of its word with those of `pair`.
// It is assembly on x86, where compilers would copy each sum from one register to another, or spill it.
INLINE ints add_products(ints sums, ints vector, int32_t pair) {
    ints all = pair - (ints){0};
#if LANES == 16 && defined(__AVX512VNNI__)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(vector), "v"(all));
#elif LANES == 8 && defined(__AVXVNNI__)
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(vector), "x"(all));
#elif LANES > 4
    ints products;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(vector), "v"(all));
#elif defined(__SSE2__)
    sums += (ints)_mm_madd_epi16((__m128i)vector, (__m128i)all);
#elif defined(__aarch64__)
    sums = vmlal_laneq_s16(sums, vget_low_s16((int16x8_t)vector), (int16x8_t)all, 0);
    sums = vmlal_high_laneq_s16(sums, (int16x8_t)vector, (int16x8_t)all, 1);
#else
    sums += (vector >> 16) * (all >> 16) + ((ints)((words)vector << 16) >> 16) * ((ints)((words)all << 16) >> 16);
#endif
    return sums;
}

// A kernel uses one of the two, and the compiler drops the other.
typedef struct {
    floats real;
    ints whole;
} Sums;

INLINE void clear(Sums *sums) { sums->real = splat(0), sums->whole = (ints){0}; }

INLINE void multiply_add(const bool integers, Sums *sums, words vector, const word *factor) {
    if (integers) sums->whole = add_products(sums->whole, (ints)vector, *factor);
    else sums->real += (floats)vector * *(const number *)factor;
}

INLINE floats value_of(const bool integers, const Sums *sums) {
    return integers ? __builtin_convertvector(sums->whole, floats) : sums->real;
}

INLINE float squares_of(const float *in, const int size) {
    typedef float four __attribute__((vector_size(16)));
    union { floats whole; four parts[LANES / 4]; } sums = {{0}};
    for (int i = 0; i + LANES <= size; i += LANES) sums.whole += *(const floats *)(in + i) * *(const floats *)(in + i);
    four sum = sums.parts[0];
    EACH(part, LANES / 4 - 1) sum += sums.parts[part + 1];
    for (int i = size / LANES * LANES; i < size; i++) sum[0] += in[i] * in[i];
    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

INLINE level nearest(float value) { return (int)(value + ROUNDING - ROUNDING); }

// Writes numbers as words, and gives what one level is worth. That is not finite if one of the numbers is not.
INLINE float to_words(const bool integers, const float *restrict in, const int size, word *restrict out) {
    if (!integers) return memcpy(out, in, sizeof(float) * size), 1;
    float step = sqrtf(squares_of(in, size) + 1e-30f) / LENGTH;
    float inverse = 1 / step;
    for (int i = 0; i < size; i++) ((level *)out)[i] = nearest(in[i] * inverse);
    return step;
}

// 2^x for x <= 0. In floats it is exactly 0 far below zero, so that hidden keys add nothing at all. For levels it is
// right to one part in 10,000, and their rounding does the same.
INLINE floats power_of_two(const bool integers, floats x) {
    if (integers) x = larger(splat(-80), x);
    floats rounded = x + ROUNDING;
    floats rest = x - (rounded - ROUNDING);
    floats series = (5.500911e-2f * rest + 0.24221166f) * rest + 0.69328299f;
    if (!integers) {
        series = (1.5403530e-4f * rest + 1.3333558e-3f) * rest + 9.6181291e-3f;
        series = ((series * rest + 5.5504109e-2f) * rest + 0.24022651f) * rest + 0.69314718f;
    }
    floats power = (floats)((words)(series * rest + 1.0f) + ((words)rounded << 23));
    return integers ? power : choose((words)(x < -80.0f), splat(0), power);
}

INLINE floats silu(floats x) {
    floats small = power_of_two(false, (floats)((words)x | 0x80000000) * LOG2_E);
    return x * choose((words)(x < 0.0f), small, splat(1)) / (small + 1.0f);
}

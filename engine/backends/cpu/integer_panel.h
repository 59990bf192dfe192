// A block of rows times one panel, in integers: 8-bit weights and 16-bit activations, each with a scale for a group.
//
// For each group, a panel holds a vector of words for every two inputs, and then its two vectors of scales. Each half
// of a word is one input's weights for two outputs. A row holds each group's levels, and then its scale.
// Activations keep 16 bits because a few are thousands of times the rest, and because no sum of a group can overflow.
#pragma once

#include <math.h>
#include <string.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "panel.h"

enum { PAIRS = WEIGHT_GROUP / 2 };

typedef int32_t sums __attribute__((vector_size(4 * LANES)));
typedef int16_t halves __attribute__((vector_size(4 * LANES)));
typedef int32_t pair __attribute__((may_alias));
typedef int16_t level __attribute__((may_alias));

// To each sum, adds the products of its two halves.
INLINE sums add_products(sums total, sums a, sums b) {
#if defined(__AVX512VNNI__)
    return (sums)_mm512_dpwssd_epi32((__m512i)total, (__m512i)a, (__m512i)b);
#elif defined(__AVX512BW__)
    return total + (sums)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(__AVXVNNI__)
    return (sums)_mm256_dpwssd_avx_epi32((__m256i)total, (__m256i)a, (__m256i)b);
#elif defined(__AVX2__) && !defined(__AVX512F__)
    return total + (sums)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#else
    return total + (a >> 16) * (b >> 16) + ((sums)((words)a << 16) >> 16) * ((sums)((words)b << 16) >> 16);
#endif
}

static void round_row(const float *in, int64_t inputs, float *out) {
    for (int64_t start = 0; start < inputs; start += WEIGHT_GROUP, out += PAIRS + 1) {
        float group[WEIGHT_GROUP] = {0}, top = 1e-30f, poison = 0;
        if (inputs - start >= WEIGHT_GROUP) memcpy(group, in + start, sizeof(group));
        else memcpy(group, in + start, sizeof(float) * (inputs - start));
#pragma omp simd reduction(max : top) reduction(+ : poison)
        for (int i = 0; i < WEIGHT_GROUP; i++) top = fabsf(group[i]) > top ? fabsf(group[i]) : top, poison += group[i] * 0;
        float inverse = INT16_MAX / top;
        for (int i = 0; i < WEIGHT_GROUP; i++) ((level *)out)[i] = (int)rintf(group[i] * inverse);
        // A number that is not finite must reach the logits, where it is noticed.
        out[PAIRS] = top / INT16_MAX + poison;
    }
}

INLINE void integer_block(const int rows, const Panel *panel, const float *in, float *out) {
    floats low[MAX_ROWS], high[MAX_ROWS];
    begin_sums(rows, panel, low, high);
    const char *ahead = panel->ahead;
    for (const words *weights = panel->weights; weights < panel->weights + panel->length; weights += PAIRS + 2) {
        sums lows[MAX_ROWS], highs[MAX_ROWS];
        EACH(row, rows) lows[row] = highs[row] = (sums){0};
#pragma GCC unroll 1
        for (int k = 0; k < PAIRS; k++, ahead += panel->ahead_step) {
            __builtin_prefetch(ahead, 0, 2);
            sums first = (sums)(((halves)weights[k] << 8) >> 8), second = (sums)((halves)weights[k] >> 8);
            EACH(row, rows) {
                sums levels = ((const pair *)in)[row * STRIDE + k] - (sums){0};
                lows[row] = add_products(lows[row], levels, first);
                highs[row] = add_products(highs[row], levels, second);
            }
        }
        EACH(scale, 2) __builtin_prefetch(ahead, 0, 2), ahead += panel->ahead_step;
        EACH(row, rows) {
            float scale = in[row * STRIDE + PAIRS];
            low[row] += __builtin_convertvector(lows[row], floats) * ((floats)weights[PAIRS] * scale);
            high[row] += __builtin_convertvector(highs[row], floats) * ((floats)weights[PAIRS + 1] * scale);
        }
        in += PAIRS + 1;
    }
    end_sums(rows, panel, low, high, out);
}

static void integer_rows(int rows, const Panel *panel, const float *in, float *out) {
    WITH_CONSTANT_ROWS(integer_block)
}

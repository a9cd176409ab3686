// Arithmetic on sizes.
#ifndef ALLSUM_BENCH_SIZES_H
#define ALLSUM_BENCH_SIZES_H

#include <stddef.h>

static inline size_t bench_least(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t bench_divide_up(size_t a, size_t b) { return (a + b - 1) / b; }
static inline size_t bench_round_up(size_t a, size_t b) { return bench_divide_up(a, b) * b; }

#endif  // ALLSUM_BENCH_SIZES_H

// The numerical contract on the CPU, written for clarity. Kernels must match it bit for bit.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "allsum.h"

size_t ref_element_bytes(allsum_dtype dtype);
const char *ref_dtype_name(allsum_dtype dtype);  // such as "bf16"
float ref_get(allsum_dtype dtype, const void *array, size_t index);
void ref_set(allsum_dtype dtype, void *array, size_t index, float value);  // rounds to nearest even

// Fills with values in (-1, 1) that depend on the seed and the index alone.
void ref_fill_random(allsum_dtype dtype, void *array, size_t count, uint64_t seed);

// The largest magnitude among `count` elements from `first`, or NaN if that is not finite.
float ref_amax(allsum_dtype dtype, const void *array, size_t first, size_t count);

// The correctly rounded 1 / sqrt(x).
float ref_rsqrt(float x);

void ref_sum(allsum_dtype dtype, int ranks, const void *const *inputs, size_t count, void *sum);

// Applies `norm`, whose pointers are host pointers here, to dense rows of `sum`. Ignores strides.
void ref_norm(allsum_dtype dtype, size_t tokens, size_t hidden, const void *sum,
              const allsum_norm *norm, void *output);

// The first index whose bits differ, or `count`. A NaN equals any NaN.
size_t ref_first_difference(allsum_dtype dtype, const void *a, const void *b, size_t count);

// Arguments of the tests' own kernels, in kernels.cu. Each takes any one-dimensional grid.
#pragma once

#include <stdint.h>

// late_copy lets the next kernel start, waits, and only then copies.
// check_and_refill counts the words of `to` that differ from `expected`, as it copies over them.
typedef struct {
  uint32_t *to;
  const uint32_t *from;
  const uint32_t *expected;
  uint32_t *differences;
  uint32_t words;  // a multiple of 4
  uint32_t delay_ns;
} test_kernel_args;

#ifndef __cplusplus
extern const unsigned char test_image[];
#endif

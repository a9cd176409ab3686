// Quantisation on the CPU. The pointers of an allsum_quant are host pointers here.
#pragma once

#include "support/reference/reference.h"

// A quantised tensor. Strides are honoured.
typedef struct {
  allsum_quant quant;
  size_t rows;
  size_t hidden;
} ref_quantised;

// How many values share a scale, and how many scales a row has: none in the static format.
size_t ref_group_size(const ref_quantised *q);
size_t ref_groups(const ref_quantised *q);

size_t ref_code_row_bytes(const ref_quantised *q);
size_t ref_scale_bytes(const ref_quantised *q);  // of one scale
size_t ref_default_scales_stride(const ref_quantised *q);

// Both in bytes from `scales`. The second takes in all padding.
size_t ref_scale_offset(const ref_quantised *q, size_t row, size_t group);
size_t ref_scales_extent(const ref_quantised *q);

// Writes the codes and scales of the dense rows `y`, and zeroes the padding that the layout fills.
void ref_quantise(const ref_quantised *q, allsum_dtype dtype, const void *y);

uint8_t ref_code(const ref_quantised *q, size_t row, size_t column);

// The value that a GEMM reads from the element's code and scale.
double ref_dequantise(const ref_quantised *q, size_t row, size_t column);

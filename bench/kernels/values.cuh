// The benchmark's data: an element depends on its tensor's seed and its index alone.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "bench/kernels/args.h"

inline __device__ float round_to(allsum_dtype dtype, float value) {
  if (dtype == ALLSUM_FLOAT16) return __half2float(__float2half(value));
  if (dtype == ALLSUM_BFLOAT16) return __bfloat162float(__float2bfloat16(value));
  return value;
}

inline __device__ float element(allsum_dtype dtype, const void *tensor, size_t index) {
  if (dtype == ALLSUM_FLOAT16) return __half2float(static_cast<const half *>(tensor)[index]);
  if (dtype == ALLSUM_FLOAT32) return static_cast<const float *>(tensor)[index];
  return __bfloat162float(static_cast<const nv_bfloat16 *>(tensor)[index]);
}

// Uniform in [-1, 1].
inline __device__ float random_value(allsum_dtype dtype, uint32_t seed, size_t index) {
  uint32_t x = uint32_t(index) + (seed + 1) * 0x9E3779B9U;
  x = (x ^ (x >> 16)) * 0x7FEB352DU + seed;
  x = (x ^ (x >> 15)) * 0x846CA68BU;
  return round_to(dtype, float(int32_t(x ^ (x >> 16))) * 0x1p-31F);
}

// The row of the experts' tensor for a term of the mixture. A prime step scatters the rows, and
// uses each once.
inline __device__ size_t indexed_row(size_t term, size_t tokens) {
  return term * 1000003 % (BENCH_TOP_K * tokens);
}

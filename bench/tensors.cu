// Makes and verifies the benchmark's data on the device.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "bench/kernels.h"

namespace {

__device__ float round_to(allsum_dtype dtype, float value) {
  if (dtype == ALLSUM_FLOAT16) return __half2float(__float2half(value));
  if (dtype == ALLSUM_BFLOAT16) return __bfloat162float(__float2bfloat16(value));
  return value;
}

__device__ float element(allsum_dtype dtype, const void *tensor, size_t index) {
  if (dtype == ALLSUM_FLOAT16) return __half2float(static_cast<const half *>(tensor)[index]);
  if (dtype == ALLSUM_FLOAT32) return static_cast<const float *>(tensor)[index];
  return __bfloat162float(static_cast<const nv_bfloat16 *>(tensor)[index]);
}

// Uniform in [-1, 1].
__device__ float random_value(allsum_dtype dtype, uint32_t seed, size_t index) {
  uint32_t x = uint32_t(index) + (seed + 1) * 0x9E3779B9U;
  x = (x ^ (x >> 16)) * 0x7FEB352DU + seed;
  x = (x ^ (x >> 15)) * 0x846CA68BU;
  return round_to(dtype, float(int32_t(x ^ (x >> 16))) * 0x1p-31F);
}

struct Expected {
  float value;
  float tolerance;
};

// The relative error of one rounding. In fp32 it also covers the check's own.
__device__ float rounding(allsum_dtype dtype) {
  return dtype == ALLSUM_BFLOAT16 ? 0x1p-8F : dtype == ALLSUM_FLOAT16 ? 0x1p-11F : 0x1p-21F;
}

// The tolerance lets a contender round after every addition, in any order, as NCCL's ring does.
__device__ Expected expected_sum(const bench_verify_args &args, size_t index) {
  const allsum_dtype dtype = args.call.dtype;
  float sum = args.call.norm ? random_value(dtype, BENCH_RESIDUAL_SEED, index) : 0;
  float magnitude = fabsf(sum);
  for (int rank = args.first_rank; rank < args.first_rank + args.ranks; rank++) {
    float term = random_value(dtype, rank, index);
    sum += term;
    magnitude += fabsf(term);
  }
  return {sum, args.ranks * rounding(dtype) * magnitude};
}

__device__ bool matches(float actual, Expected expected) {
  return fabsf(actual - expected.value) <= expected.tolerance + 1e-6F;  // a NaN does not
}

__device__ float block_sum(float value) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0U, value, lanes);
  if (threadIdx.x % 32 == 0) atomicAdd(&total, value);
  __syncthreads();
  return total;
}

}  // namespace

extern "C" __global__ void fill(bench_fill_args args) {
  const size_t stride = gridDim.x * blockDim.x;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < args.count; i += stride) {
    float value = random_value(args.dtype, args.seed, i);
    if (args.dtype == ALLSUM_FLOAT16) {
      static_cast<half *>(args.tensor)[i] = __float2half(value);
    } else if (args.dtype == ALLSUM_BFLOAT16) {
      static_cast<nv_bfloat16 *>(args.tensor)[i] = __float2bfloat16(value);
    } else {
      static_cast<float *>(args.tensor)[i] = value;
    }
  }
}

// Each block checks one row. They are spread evenly from the first row to the last.
extern "C" __global__ void verify(bench_verify_args args) {
  const bench_call &call = args.call;
  const size_t first = (call.tokens - 1) * blockIdx.x / max(gridDim.x - 1, 1U) * call.hidden;
  float scale = 1;
  if (call.norm) {
    float squares = 0;
    for (size_t i = threadIdx.x; i < call.hidden; i += blockDim.x) {
      float sum = expected_sum(args, first + i).value;
      squares += sum * sum;
    }
    scale = rsqrtf(block_sum(squares) / call.hidden + BENCH_EPS);
  }
  uint32_t wrong = 0;
  for (size_t i = threadIdx.x; i < call.hidden; i += blockDim.x) {
    Expected expected = expected_sum(args, first + i);
    if (call.norm) {
      wrong += !matches(element(call.dtype, call.residual_out, first + i), expected);
      float factor = scale * random_value(call.dtype, BENCH_WEIGHT_SEED, i);
      float slack = 4 * rounding(call.dtype) * fabsf(expected.value);
      expected = {expected.value * factor, (expected.tolerance + slack) * fabsf(factor)};
    }
    wrong += !matches(element(call.dtype, args.result, first + i), expected);
  }
  if (wrong) atomicAdd(args.wrong, wrong);
}

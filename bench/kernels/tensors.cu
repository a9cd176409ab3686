// Makes and verifies the benchmark's data on the device.
#include <cuda_fp8.h>

#include "bench/kernels/scales.cuh"
#include "bench/kernels/values.cuh"

namespace {

struct Expected {
  float value;
  float tolerance;
};

// The relative error of one rounding. In fp32 it also covers the check's own.
__device__ float rounding(allsum_dtype dtype) {
  return dtype == ALLSUM_BFLOAT16 ? 0x1p-8F : dtype == ALLSUM_FLOAT16 ? 0x1p-11F : 0x1p-21F;
}

constexpr float kE4m3Rounding = 0x1p-4F;

struct Sum {
  float value = 0;
  float magnitude = 0;

  __device__ void add(float term) {
    value += term;
    magnitude += fabsf(term);
  }
};

__device__ void add_inputs(Sum &sum, const bench_verify_args &args, size_t index, float weight) {
  for (int rank = args.first_rank; rank < args.first_rank + args.ranks; rank++) {
    sum.add(weight * random_value(args.call.dtype, rank, index));
  }
}

__device__ void add_experts(Sum &sum, const bench_verify_args &args, size_t index) {
  const bench_call &call = args.call;
  const bool dense = call.op.experts == BENCH_DENSE_EXPERTS;
  const size_t token = index / call.hidden;
  for (size_t k = 0; k < BENCH_TOP_K; k++) {
    const size_t term = dense ? k * call.tokens + token : token * BENCH_TOP_K + k;
    const size_t row = dense ? term : indexed_row(term, call.tokens);
    add_inputs(sum, args, row * call.hidden + index % call.hidden,
               random_value(ALLSUM_FLOAT32, BENCH_ROUTER_SEED, term));
  }
  sum.add(args.ranks * random_value(call.dtype, BENCH_SHARED_EXPERT_SEED, index));
}

// The tolerance lets a contender round after every addition, in any order, as NCCL's ring does.
__device__ Expected expected_sum(const bench_verify_args &args, size_t index) {
  const bench_call &call = args.call;
  Sum sum;
  int roundings = args.ranks;
  if (call.op.norm) sum.add(random_value(call.dtype, BENCH_RESIDUAL_SEED, index));
  if (call.op.experts) {
    add_experts(sum, args, index);
    // FlashInfer adds dense experts in the dtype.
    roundings += call.op.experts == BENCH_DENSE_EXPERTS ? BENCH_TOP_K + 1 : 1;
  } else {
    add_inputs(sum, args, index, 1);
  }
  float tolerance = roundings * rounding(call.dtype) * sum.magnitude;
  if (call.op.compression) {
    tolerance += kE4m3Rounding * sum.magnitude + 1e-3F;  // the last for subnormal codes
    tolerance += kE4m3Rounding * (fabsf(sum.value) + tolerance);
  }
  return {sum.value, tolerance};
}

__device__ bool matches(float actual, Expected expected) {
  return fabsf(actual - expected.value) <= expected.tolerance + 1e-6F;  // a NaN does not
}

__device__ float from_e4m3(uint8_t code) {
  return __half2float(__nv_cvt_fp8_to_halfraw(code, __NV_E4M3));
}

__device__ float from_e2m1(uint32_t code) {
  constexpr float kSizes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
  return code & 8 ? -kSizes[code & 7] : kSizes[code & 7];
}

// What a code of 1 stands for.
__device__ float stored_scale(const bench_call &call, size_t row, size_t column) {
  const bench_quant &quant = call.quant;
  const auto *floats = static_cast<const float *>(quant.scales);
  if (call.op.format == ALLSUM_FP8_STATIC) return *quant.scale;
  if (call.op.format == ALLSUM_FP8_PER_TOKEN) return floats[row];
  const ScaleGrid grid = {call.op.layout, uint32_t(call.tokens),
                          uint32_t(call.hidden / quant.group)};
  const uint32_t at = grid.at(row, column / quant.group);
  if (call.op.format == ALLSUM_FP8_PER_GROUP) return floats[at];
  const uint8_t byte = static_cast<const uint8_t *>(quant.scales)[at];
  return call.op.format == ALLSUM_NVFP4 ? from_e4m3(byte) / *quant.scale
                                        : __uint_as_float(uint32_t(byte) << 23);
}

// A code is off by a fraction of its value, or by half the smallest step. That step is capped, so
// that too large a scale cannot excuse codes of zero.
__device__ bool code_matches(const bench_call &call, size_t row, size_t column, Expected expected) {
  const auto *codes = static_cast<const uint8_t *>(call.quant.codes);
  const size_t index = row * call.hidden + column;
  const float scale = stored_scale(call, row, column);
  const float size = fabsf(expected.value) + expected.tolerance;
  if (call.op.format == ALLSUM_NVFP4) {
    expected.tolerance += 1.01F * fmaxf(size / 5, fminf(scale, BENCH_MAX_NORMED / 6) / 4);
    return matches(scale * from_e2m1(codes[index / 2] >> index % 2 * 4 & 15), expected);
  }
  expected.tolerance += kE4m3Rounding * size + 0x1p-10F * (2 * BENCH_MAX_NORMED / 448);
  return matches(scale * from_e4m3(codes[index]), expected);
}

// Whether element `index` of this rank's output is right, after one of the other collectives.
__device__ bool output_matches(const bench_verify_args &args, size_t index) {
  const bench_call &call = args.call;
  const float actual = element(call.dtype, args.result, index);
  const size_t part = index / call.count;
  const size_t in_part = index % call.count;
  const size_t in_my_part = args.rank * call.count + in_part;
  auto copies = [&](size_t rank, size_t from) {
    return __float_as_uint(actual) == __float_as_uint(random_value(call.dtype, rank, from));
  };
  switch (call.op.collective) {
    case BENCH_ALL_GATHER:
    case BENCH_GATHER:
      return copies(part, in_part);
    case BENCH_ALL_TO_ALL:
      return copies(part, in_my_part);
    case BENCH_BROADCAST:
      return copies(BENCH_ROOT, index);
    case BENCH_SCATTER:
      return copies(BENCH_ROOT, in_my_part);
    case BENCH_REDUCE_SCATTER:
      return matches(actual, expected_sum(args, in_my_part));
    default:
      return matches(actual, expected_sum(args, index));
  }
}

__device__ size_t output_count(const bench_verify_args &args) {
  const bench_collective collective = args.call.op.collective;
  if ((collective == BENCH_GATHER || collective == BENCH_REDUCE) && args.rank != BENCH_ROOT)
    return 0;
  const bool from_all = collective == BENCH_ALL_GATHER || collective == BENCH_GATHER ||
                        collective == BENCH_ALL_TO_ALL;
  return args.call.count * (from_all ? args.ranks : 1);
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

extern "C" __global__ void fill_indices(bench_call call) {
  for (size_t term = blockIdx.x * blockDim.x + threadIdx.x; term < BENCH_TOP_K * call.tokens;
       term += gridDim.x * blockDim.x) {
    call.moe.indices[term] = int32_t(indexed_row(term, call.tokens));
  }
}

// Each block checks one row. They are spread evenly from the first row to the last.
extern "C" __global__ void verify_rows(bench_verify_args args) {
  const bench_call &call = args.call;
  const size_t row = (call.tokens - 1) * blockIdx.x / max(gridDim.x - 1, 1U);
  const size_t first = row * call.hidden;
  const allsum_rows &stored = args.residual_rows;
  const bool has_residual = row >= stored.first && row < stored.first + stored.count;
  float scale = 1;
  if (call.op.norm) {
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
    if (call.op.norm) {
      wrong +=
          has_residual && !matches(element(call.dtype, call.residual_out, first + i), expected);
      float factor = scale * random_value(call.dtype, BENCH_WEIGHT_SEED, i);
      float slack = 4 * rounding(call.dtype) * fabsf(expected.value);
      expected = {expected.value * factor, (expected.tolerance + slack) * fabsf(factor)};
    }
    wrong += call.op.format ? !code_matches(call, row, i, expected)
                            : !matches(element(call.dtype, args.result, first + i), expected);
  }
  if (wrong) atomicAdd(args.wrong, wrong);
}

extern "C" __global__ void verify_collective(bench_verify_args args) {
  const size_t count = output_count(args);
  uint32_t wrong = 0;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    wrong += !output_matches(args, i);
  }
  if (wrong) atomicAdd(args.wrong, wrong);
}

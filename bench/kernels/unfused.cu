// What allsum's fusions replace: a quantisation after the norm, and a mixture of experts before the
// exchange, as kernels of their own. Both take 16-bit types.
#include <cuda_fp8.h>

#include "bench/kernels/args.h"
#include "bench/kernels/packets.cuh"
#include "bench/kernels/scales.cuh"
#include "csrc/base/arithmetic.h"

namespace {

constexpr uint32_t kValues = BENCH_PACKET_VALUES;

struct Values {
  float2 pairs[kValues / 2];
};

template <class T>
__device__ Values unpack(uint4 packet) {
  return {{T::unpack(packet.x), T::unpack(packet.y), T::unpack(packet.z), T::unpack(packet.w)}};
}

// ---- Quantisation -------------------------------------------------------------------------------

__device__ float largest_of(const Values &values) {
  float amax = 0;
  for (float2 pair : values.pairs) amax = fmaxf(amax, fmaxf(fabsf(pair.x), fabsf(pair.y)));
  return amax;
}

// Among each `lanes` neighbours. The whole warp calls it.
__device__ float largest_among(uint32_t lanes, float amax) {
#pragma unroll
  for (uint32_t step = 1; step < 32; step *= 2) {
    if (step < lanes) amax = fmaxf(amax, __shfl_xor_sync(~0U, amax, step));
  }
  return amax;
}

__device__ uint2 to_e4m3(const Values &values, float factor) {
  auto codes = [&](int i) -> uint32_t {
    float2 scaled = {values.pairs[i].x * factor, values.pairs[i].y * factor};
    return __nv_cvt_float2_to_fp8x2(scaled, __NV_SATFINITE, __NV_E4M3);
  };
  return {codes(0) | codes(1) << 16, codes(2) | codes(3) << 16};
}

// The code grows with the magnitude along three straight lines, and adding 2^23 rounds it to even.
__device__ uint32_t to_e2m1(float value) {
  const float size = fabsf(value);
  const float code = fminf(fminf(2 * size, size + 2), fminf(fmaf(size, 0.5F, 4), 7));
  return (__float_as_uint(code + 0x1p23F) & 7) | (__float_as_uint(value) >> 28 & 8);
}

__device__ uint32_t to_e2m1(const Values &values, float factor) {
  uint32_t codes = 0;
#pragma unroll
  for (uint32_t i = 0; i < kValues / 2; i++) {
    codes |= (to_e2m1(values.pairs[i].x * factor) | to_e2m1(values.pairs[i].y * factor) << 4)
             << 8 * i;
  }
  return codes;
}

// A scale as it is stored, and the factor that turns values into codes.
struct Scale {
  uint32_t bits;
  float factor;
};

template <allsum_format kFormat>
__device__ Scale scale_for(float amax, float given) {
  if constexpr (kFormat == ALLSUM_FP8_STATIC) {
    return {0, __fdividef(1, given)};
  } else if constexpr (kFormat == ALLSUM_NVFP4) {
    const __nv_fp8_e4m3 scale(given * (amax * (1.0F / 6)));
    return {scale.__x, scale.__x ? __fdividef(given, float(scale)) : 0};
  } else if constexpr (kFormat == ALLSUM_FP8_PER_GROUP_UE8M0) {
    const uint32_t exponent =
        (__float_as_uint(fmaxf(amax * (1.0F / 448), 1e-10F)) + 0x7FFFFF) >> 23;
    return {exponent, __uint_as_float((254 - exponent) << 23)};
  } else {
    const float least = kFormat == ALLSUM_FP8_PER_TOKEN ? 1.0F / 512 : 1e-10F;
    const float scale = fmaxf(amax, least) * (1.0F / 448);
    return {__float_as_uint(scale), __fdividef(1, scale)};
  }
}

template <allsum_format kFormat>
__device__ ScaleGrid grid_of(const bench_quantise_args &args) {
  constexpr allsum_layout kLayout = kFormat == ALLSUM_NVFP4                 ? ALLSUM_SWIZZLED_128X4
                                    : kFormat == ALLSUM_FP8_PER_GROUP_UE8M0 ? ALLSUM_COLUMN_MAJOR
                                                                            : ALLSUM_ROW_MAJOR;
  return {kLayout, args.tokens, args.groups};
}

template <allsum_format kFormat>
__device__ void store_group_scale(const bench_quantise_args &args, uint32_t row, uint32_t group,
                                  uint32_t bits) {
  const uint32_t at = grid_of<kFormat>(args).at(row, group);
  if constexpr (kFormat == ALLSUM_FP8_PER_GROUP) {
    static_cast<uint32_t *>(args.quant.scales)[at] = bits;
  } else {
    auto *bytes = static_cast<uint8_t *>(args.quant.scales);
    bytes[at] = bits;
    if (group + 1 < args.groups) return;
    for (uint32_t padding = at + 1; padding % 4 != 0; padding++) bytes[padding] = 0;
  }
}

__device__ void clear_spare_rows(const bench_quantise_args &args) {
  const ScaleGrid grid = grid_of<ALLSUM_NVFP4>(args);
  const uint32_t spare_rows = ROUND_UP(args.tokens, 128) - args.tokens;
  const uint32_t words = 128 * (ROUND_UP(args.groups, 4) / 4);
  for (uint32_t i = blockIdx.x * blockDim.x + threadIdx.x; spare_rows && i < words;
       i += gridDim.x * blockDim.x) {
    // Rows 32 apart are neighbours in a tile, so this order fills whole sectors.
    const uint32_t row = args.tokens / 128 * 128 + i % 4 * 32 + i % 128 / 4;
    if (row < args.tokens) continue;
    static_cast<uint32_t *>(args.quant.scales)[grid.at(row, i / 128 * 4) / 4] = 0;
  }
}

// A block works on several rows at once, and loads the next ones while it converts these.
template <class T, allsum_format kFormat>
__device__ void quantise(const bench_quantise_args &args) {
  constexpr int kPackets = BENCH_QUANTISE_PACKETS;
  constexpr bool kHasGroups = kFormat != ALLSUM_FP8_STATIC && kFormat != ALLSUM_FP8_PER_TOKEN;
  __shared__ float warp_amax[2][32];  // two sets, so that a row needs one barrier
  const uint32_t lane = threadIdx.x % 32;
  const uint32_t row_in_block = threadIdx.x / args.row_threads;
  const uint32_t first_column = threadIdx.x - row_in_block * args.row_threads;
  const uint32_t row_warps = args.row_threads / 32;
  const uint32_t group_lanes = kFormat == ALLSUM_NVFP4 ? 16 / kValues : args.quant.group / kValues;
  const uint32_t stride = gridDim.x * args.block_rows;

  uint4 next[kPackets];
  auto load_row = [&](uint32_t row) {
#pragma unroll
    for (int k = 0; k < kPackets; k++) {
      const uint32_t column = first_column + k * args.row_threads;
      const bool inside = row < args.tokens && column < args.row_packets;
      next[k] =
          inside ? static_cast<const uint4 *>(args.from)[row * args.row_packets + column] : uint4{};
    }
  };
  const float given = *args.quant.scale;
  wait_for_producer(args.early_trigger);
  load_row(blockIdx.x * args.block_rows + row_in_block);
  if constexpr (kFormat == ALLSUM_NVFP4) clear_spare_rows(args);

  int set = 0;
  for (uint32_t first = blockIdx.x * args.block_rows; first < args.tokens; first += stride) {
    const uint32_t row = first + row_in_block;
    uint4 packets[kPackets];
    for (int k = 0; k < kPackets; k++) packets[k] = next[k];
    load_row(row + stride);

    float amax = 0;
    if constexpr (kFormat == ALLSUM_FP8_PER_TOKEN) {
      for (uint4 packet : packets) amax = fmaxf(amax, largest_of(unpack<T>(packet)));
      amax = largest_among(32, amax);
      if (lane == 0) warp_amax[set][threadIdx.x / 32] = amax;
      __syncthreads();
      amax =
          largest_among(32, lane < row_warps ? warp_amax[set][row_in_block * row_warps + lane] : 0);
      set ^= 1;
    }
    if (row >= args.tokens) continue;

#pragma unroll
    for (int k = 0; k < kPackets; k++) {
      const uint32_t column = first_column + k * args.row_threads;
      if (column - lane >= args.row_packets) break;  // for a whole warp, which the shuffles need
      const Values values = unpack<T>(packets[k]);
      if constexpr (kHasGroups) amax = largest_among(group_lanes, largest_of(values));
      if (column >= args.row_packets) continue;

      const Scale scale = scale_for<kFormat>(amax, given);
      const uint32_t at = row * args.row_packets + column;
      if constexpr (kFormat == ALLSUM_NVFP4) {
        static_cast<uint32_t *>(args.quant.codes)[at] = to_e2m1(values, scale.factor);
      } else {
        static_cast<uint2 *>(args.quant.codes)[at] = to_e4m3(values, scale.factor);
      }
      if constexpr (kHasGroups) {
        const uint32_t group = column >> (__ffs(group_lanes) - 1);
        if (group * group_lanes == column) store_group_scale<kFormat>(args, row, group, scale.bits);
      } else if (kFormat == ALLSUM_FP8_PER_TOKEN && column == 0) {
        static_cast<uint32_t *>(args.quant.scales)[row] = scale.bits;
      }
    }
  }
}

// ---- Mixture of experts -------------------------------------------------------------------------

// A thread has the same packet of all of a token's experts in flight at once.
template <class T, bool kIndexed>
__device__ void combine(const bench_combine_args &args) {
  const bench_moe &moe = args.moe;
  wait_for_producer(args.early_trigger);
  for (uint32_t at = blockIdx.x * blockDim.x + threadIdx.x; at < args.tokens * args.row_packets;
       at += gridDim.x * blockDim.x) {
    const uint32_t token = at / args.row_packets;
    const uint32_t column = at - token * args.row_packets;
    const uint4 shared = static_cast<const uint4 *>(moe.shared)[at];
    uint4 packets[BENCH_TOP_K];
    float weights[BENCH_TOP_K];
#pragma unroll
    for (uint32_t k = 0; k < BENCH_TOP_K; k++) {
      const uint32_t term = kIndexed ? token * BENCH_TOP_K + k : k * args.tokens + token;
      const uint32_t row = kIndexed ? moe.indices[term] : term;
      packets[k] = static_cast<const uint4 *>(moe.rows)[row * args.row_packets + column];
      weights[k] = moe.weights[term];
    }

    auto total = [&](uint32_t uint4::*word) {
      float2 sum = T::unpack(shared.*word);
#pragma unroll
      for (uint32_t k = 0; k < BENCH_TOP_K; k++) {
        const float2 term = T::unpack(packets[k].*word);
        sum = {fmaf(weights[k], term.x, sum.x), fmaf(weights[k], term.y, sum.y)};
      }
      return T::pack(sum.x, sum.y);
    };
    static_cast<uint4 *>(args.to)[at] = {total(&uint4::x), total(&uint4::y), total(&uint4::z),
                                         total(&uint4::w)};
  }
}

}  // namespace

// Each is named after its op.
#define KERNEL(name, Args, ...)                                                             \
  extern "C" __global__ __launch_bounds__(BENCH_UNFUSED_THREADS,                            \
                                          2) void name(const __grid_constant__ Args args) { \
    __VA_ARGS__(args);                                                                      \
  }
#define KERNELS(dtype, T)                                                                         \
  KERNEL(rmsnorm_fp8_##dtype, bench_quantise_args, quantise<T, ALLSUM_FP8_STATIC>)                \
  KERNEL(rmsnorm_fp8_token_##dtype, bench_quantise_args, quantise<T, ALLSUM_FP8_PER_TOKEN>)       \
  KERNEL(rmsnorm_fp8_group_##dtype, bench_quantise_args, quantise<T, ALLSUM_FP8_PER_GROUP>)       \
  KERNEL(rmsnorm_fp8_ue8m0_##dtype, bench_quantise_args, quantise<T, ALLSUM_FP8_PER_GROUP_UE8M0>) \
  KERNEL(rmsnorm_nvfp4_##dtype, bench_quantise_args, quantise<T, ALLSUM_NVFP4>)                   \
  KERNEL(moe_finalize_##dtype, bench_combine_args, combine<T, true>)                              \
  KERNEL(moe_dense_##dtype, bench_combine_args, combine<T, false>)

KERNELS(fp16, Fp16)
KERNELS(bf16, Bf16)

// Kernels with no exchange: the norm that follows an unfused peer, the floor's copy, the
// cache eviction of --cold, and the empty kernel of --host-time.
#include "bench/kernels/args.h"
#include "bench/kernels/packets.cuh"

namespace {

__device__ float warp_sum(float value) {
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0U, value, lanes);
  return value;
}

template <class Combine>
__device__ uint4 zip(uint4 a, uint4 b, Combine combine) {
  return {combine(a.x, b.x), combine(a.y, b.y), combine(a.z, b.z), combine(a.w, b.w)};
}

// A block works on several rows at once, and loads the next ones while it reduces these.
template <class T, int kPackets>
__device__ void add_and_norm(const bench_norm_args &args) {
  __shared__ float warp_squares[2][32];  // two sets, so that a row needs one barrier
  const uint32_t lane = threadIdx.x % 32;
  const uint32_t row_in_block = threadIdx.x / args.row_threads;
  const uint32_t row_warps = args.row_threads / 32;
  const uint32_t stride = gridDim.x * args.block_rows;
  auto for_my_packets = [&](uint32_t row, auto visit) {
#pragma unroll
    for (int k = 0; k < kPackets; k++) {
      uint32_t column = threadIdx.x + (k - row_in_block) * args.row_threads;
      if (row < args.tokens && column < args.row_packets) visit(k, row * args.row_packets + column);
    }
  };

  uint4 weight[kPackets], sum[kPackets], residual[kPackets], total[kPackets];
  auto load_row = [&](int k, uint32_t at) {
    sum[k] = static_cast<const uint4 *>(args.sum)[at];
    residual[k] = static_cast<const uint4 *>(args.residual)[at];
  };
  for_my_packets(
      0, [&](int k, uint32_t at) { weight[k] = static_cast<const uint4 *>(args.weight)[at]; });
  wait_for_producer(args.early_trigger);
  for_my_packets(blockIdx.x * args.block_rows + row_in_block, load_row);

  int set = 0;
  for (uint32_t first = blockIdx.x * args.block_rows; first < args.tokens; first += stride) {
    const uint32_t row = first + row_in_block;
    float squares = 0;
    for_my_packets(row, [&](int k, uint32_t at) {
      total[k] = zip(sum[k], residual[k], [&](uint32_t s, uint32_t r) {
        float2 a = T::unpack(s), b = T::unpack(r);
        float x = a.x + b.x, y = a.y + b.y;
        squares = fmaf(x, x, fmaf(y, y, squares));
        return T::pack(x, y);
      });
      static_cast<uint4 *>(args.residual_out)[at] = total[k];
    });
    for_my_packets(row + stride, load_row);

    squares = warp_sum(squares);
    if (lane == 0) warp_squares[set][threadIdx.x / 32] = squares;
    __syncthreads();
    squares = warp_sum(lane < row_warps ? warp_squares[set][row_in_block * row_warps + lane] : 0);
    set ^= 1;

    const float scale = rsqrtf(fmaf(squares, args.inverse_hidden, BENCH_EPS));
    for_my_packets(row, [&](int k, uint32_t at) {
      static_cast<uint4 *>(args.output)[at] = zip(total[k], weight[k], [&](uint32_t t, uint32_t w) {
        float2 a = T::unpack(t), b = T::unpack(w);
        return T::pack(a.x * scale * b.x, a.y * scale * b.y);
      });
    });
  }
}

}  // namespace

#define NORM_KERNEL(dtype, T, packets)                                                 \
  extern "C" __global__ __launch_bounds__(                                             \
      BENCH_NORM_MAX_THREADS(packets),                                                 \
      1) void norm_##dtype##_##packets(const __grid_constant__ bench_norm_args args) { \
    add_and_norm<T, packets>(args);                                                    \
  }
#define NORM_KERNELS(dtype, T) \
  NORM_KERNEL(dtype, T, 1) NORM_KERNEL(dtype, T, 2) NORM_KERNEL(dtype, T, 4)

NORM_KERNELS(fp16, Fp16)
NORM_KERNELS(bf16, Bf16)
NORM_KERNELS(fp32, Fp32)

extern "C" __global__ __launch_bounds__(1024) void copy(bench_copy_args args) {
  constexpr int kInFlight = 4;
  const size_t stride = gridDim.x * blockDim.x;
  wait_for_producer(args.early_trigger);
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < args.packets;
       i += kInFlight * stride) {
    uint4 packets[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; k++) {
      if (i + k * stride < args.packets)
        packets[k] = static_cast<const uint4 *>(args.from)[i + k * stride];
    }
#pragma unroll
    for (int k = 0; k < kInFlight; k++) {
      if (i + k * stride < args.packets) static_cast<uint4 *>(args.to)[i + k * stride] = packets[k];
    }
  }
}

// Reads `from` as a GEMM reads its weights. It holds zeros, so the store only keeps the loads
// alive.
extern "C" __global__ __launch_bounds__(1024) void evict(bench_copy_args args) {
  const size_t stride = gridDim.x * blockDim.x;
  uint32_t bits = 0;
#pragma unroll 4
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < args.packets; i += stride) {
    uint4 packet = static_cast<const uint4 *>(args.from)[i];
    bits |= packet.x | packet.y | packet.z | packet.w;
  }
  if (bits) *static_cast<uint32_t *>(args.to) = bits;
}

extern "C" __global__ void empty(int) {}

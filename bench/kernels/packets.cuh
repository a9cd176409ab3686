// What the benchmark's timed kernels share: their place in a chain of launches, and 16-byte
// packets.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

// Triggering only after the wait keeps at most two of a rank's kernels resident.
inline __device__ void wait_for_producer([[maybe_unused]] bool early_trigger) {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  if (early_trigger) cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// A packet's words are worked on whole: two 16-bit elements, or one float and a zero.
struct Fp16 {
  static __device__ float2 unpack(uint32_t word) {
    return __half22float2(reinterpret_cast<half2 &>(word));
  }
  static __device__ uint32_t pack(float x, float y) {
    half2 pair = __floats2half2_rn(x, y);
    return reinterpret_cast<uint32_t &>(pair);
  }
};

struct Bf16 {
  static __device__ float2 unpack(uint32_t word) {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xFFFF0000)};
  }
  static __device__ uint32_t pack(float x, float y) {
    nv_bfloat162 pair = __floats2bfloat162_rn(x, y);
    return reinterpret_cast<uint32_t &>(pair);
  }
};

struct Fp32 {
  static __device__ float2 unpack(uint32_t word) { return {__uint_as_float(word), 0}; }
  static __device__ uint32_t pack(float x, float) { return __float_as_uint(x); }
};

// What the adapters have in common.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>

#include "bench/contender.h"
#include "csrc/base/arithmetic.h"

#define BENCH_EXPORT extern "C" __attribute__((visibility("default"))) const bench_contender

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "a peer's CUDA call gave %s\n", cudaGetErrorName(error));
  std::exit(EXIT_FAILURE);
}

// Copies to the device, and waits until kernels on any stream can see it.
inline void upload(void *device, const void *host, size_t bytes) {
  check(cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice));
  check(cudaDeviceSynchronize());
}

// A zeroed buffer that only this rank uses.
inline void *private_buffer(const bench_world &world, size_t bytes) {
  void *buffers[ALLSUM_MAX_RANKS];
  world.share(&world, bytes, buffers);
  return buffers[world.rank];
}

// One-shot push needs room for every rank's whole message. Beyond this it has long lost to
// two-shot.
inline size_t one_shot_max_bytes(const bench_world &world) {
  size_t limit = (size_t{256} << 20) / world.size;
  return world.max_bytes < limit ? ROUND_UP(world.max_bytes, 1024) : limit / 1024 * 1024;
}

// How many blocks of a kernel this rank can keep resident without starving a rank on the same GPU.
// After an early trigger the next launch is resident too.
template <class Kernel>
int resident_blocks(const bench_world &world, Kernel kernel, int threads, bench_pdl pdl) {
  int per_sm = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_sm, kernel, threads, 0));
  if (per_sm > 4) per_sm = 4;  // an SM may hold fewer blocks of clusters than the query says
  bool doubled = pdl == BENCH_PDL_EARLY && world.ranks_per_gpu > 1;
  return world.sms * per_sm / (doubled ? 2 : 1);
}

template <class... Parameters, class... Arguments>
void launch(const bench_world &world, void (*kernel)(Parameters...), dim3 blocks, int threads,
            bench_pdl pdl, Arguments... arguments) {
  cudaLaunchAttribute attribute = {};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {blocks, dim3(threads), 0, world.stream, &attribute, 0};
  config.numAttrs = pdl == BENCH_PDL_OFF ? 0 : 1;
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// Calls run.operator()<T, kRanks>() for the cases that are compiled.
template <class Run>
bench_outcome specialise(const bench_world &world, const bench_call &call, Run run) {
  auto with_type = [&]<class T>() {
    if (world.size == 2) return run.template operator()<T, 2>();
    if (world.size == 4) return run.template operator()<T, 4>();
    if (world.size == 8) return run.template operator()<T, 8>();
    return BENCH_UNSUPPORTED;
  };
  if (call.bytes % 16 != 0) return BENCH_UNSUPPORTED;
  if (call.dtype == ALLSUM_BFLOAT16) return with_type.template operator()<nv_bfloat16>();
  if (call.dtype == ALLSUM_FLOAT16) return with_type.template operator()<half>();
  return BENCH_UNSUPPORTED;
}

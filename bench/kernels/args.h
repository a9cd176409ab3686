// The arguments of the benchmark's own kernels.
#pragma once

#include <stdint.h>

#include "bench/contender.h"

// An element's value depends on its tensor's seed and its index alone. Rank r's input has seed r.
enum {
  BENCH_RESIDUAL_SEED = 100,
  BENCH_WEIGHT_SEED,
  BENCH_SHARED_EXPERT_SEED,
  BENCH_ROUTER_SEED,
  BENCH_FREE_SEED,
};

// No output of the norm comes near this, so the given scales are made for it.
#define BENCH_MAX_NORMED 9.0F

typedef struct {
  allsum_dtype dtype;
  uint32_t seed;
  void *tensor;
  size_t count;
} bench_fill_args;

typedef struct {
  bench_call call;
  const void *result;
  int rank;
  int first_rank;  // of those in the sum
  int ranks;
  allsum_rows residual_rows;  // that this rank stores
  uint32_t *wrong;            // counts elements
} bench_verify_args;

typedef struct {
  const void *from;
  void *to;
  size_t packets;  // of 16 bytes
  bool early_trigger;
} bench_copy_args;

typedef struct {
  const void *sum;
  const void *residual;
  const void *weight;
  void *residual_out;
  void *output;
  uint32_t tokens;
  uint32_t row_packets;
  uint32_t row_threads;  // whole warps
  uint32_t block_rows;
  float inverse_hidden;
  bool early_trigger;
} bench_norm_args;

// Four packets a thread need more registers than a full block leaves.
#define BENCH_NORM_MAX_THREADS(packets) ((packets) == 4 ? 512 : 1024)

// The separate kernels take half an SM, as allsum's do, so both can be resident under PDL.
enum { BENCH_UNFUSED_THREADS = 512, BENCH_QUANTISE_PACKETS = 4, BENCH_PACKET_VALUES = 8 };

typedef struct {
  const void *from;
  bench_quant quant;
  uint32_t tokens;
  uint32_t groups;  // in a row
  uint32_t row_packets;
  uint32_t row_threads;  // whole warps
  uint32_t block_rows;
  bool early_trigger;
} bench_quantise_args;

typedef struct {
  bench_moe moe;
  void *to;
  uint32_t tokens;
  uint32_t row_packets;
  bool early_trigger;
} bench_combine_args;

// What the benchmark asks of a library. Built-in contenders and peer plugins both implement it.
//
// A contender that fails prints why and exits; the benchmark then starts new ranks for the next
// one.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "bench/ops.h"

#define BENCH_EPS 1e-5F

enum { BENCH_ROOT = 0, BENCH_TOP_K = 8 };

// Programmatic dependent launch, and when the kernel lets the next one start.
typedef enum { BENCH_PDL_OFF, BENCH_PDL_LATE, BENCH_PDL_EARLY } bench_pdl;

// One rank's view of the run.
typedef struct bench_world {
  int rank;
  int size;
  int ranks_per_gpu;
  int sms;           // this rank's budget
  int max_blocks;    // the user's limit, already applied to `sms`, or 0
  size_t max_bytes;  // of any tensor but the experts' rows
  bool host_memory;  // ranks must exchange through it
  allsum_stream stream;
  void *job;  // the launcher's job_rank
  // Collective. Maps a zeroed buffer of every rank, until the contender has been closed.
  void (*share)(const struct bench_world *world, size_t bytes, void **buffers);
} bench_world;

// As in allsum_quant, with default strides.
typedef struct {
  size_t group;  // elements that share a scale, where the format has groups
  float *scale;
  void *codes;
  void *scales;
} bench_quant;

// As in allsum_moe, with BENCH_TOP_K experts a token. They take the place of the call's input.
typedef struct {
  void *rows;
  int32_t *indices;  // unused by dense experts
  float *weights;
  void *shared;
} bench_moe;

// Dense tensors. With a norm, output = rmsnorm(residual_out = sum + residual) * weight.
typedef struct {
  bench_op op;
  allsum_dtype dtype;
  size_t tokens;
  size_t hidden;
  size_t bytes;  // of tokens x hidden
  size_t count;  // as NCCL takes it: the elements of one part, where the op has parts
  void *input;
  void *output;
  void *residual;  // whole, even if the op is sharded
  void *residual_out;
  void *weight;
  bench_quant quant;
  bench_moe moe;
} bench_call;

typedef enum {
  BENCH_UNSUPPORTED,    // nothing was launched; all ranks say the same
  BENCH_DONE,           // the whole call, its fusions included
  BENCH_SUM_IN_OUTPUT,  // the benchmark adds the norm, if there is one
  BENCH_SUM_IN_INPUT,   // the same, for a kernel that works in place
} bench_outcome;

typedef struct {
  size_t call_size;             // sizeof(bench_call), which detects a plugin of another version
  const char *const *variants;  // their names, then NULL
  // Collective. May replace the call's input and output by registered buffers of `max_bytes`.
  void (*open)(const bench_world *world, bench_call *call);
  // Enqueues one call, of an op that bench_supports allows. A setting's first call is eager, and
  // made while all ranks are idle.
  bench_outcome (*run)(const bench_call *call, int variant, bench_pdl pdl);
  void (*print_plan)(const bench_call *call);  // may be NULL
  void (*close)(void);                         // may be NULL
} bench_contender;

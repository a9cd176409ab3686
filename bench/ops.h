// The operations that the benchmark can time.
#pragma once

#include <stdbool.h>

#include "allsum.h"

typedef enum {
  BENCH_ALL_REDUCE,
  BENCH_ALL_GATHER,
  BENCH_REDUCE_SCATTER,
  BENCH_BROADCAST,
  BENCH_REDUCE,
  BENCH_ALL_TO_ALL,
  BENCH_GATHER,
  BENCH_SCATTER,
  BENCH_BARRIER,
} bench_collective;

typedef enum { BENCH_NO_EXPERTS, BENCH_INDEXED_EXPERTS, BENCH_DENSE_EXPERTS } bench_experts;

typedef struct {
  const char *name;
  const char *baseline;  // the op that this one is meant to beat, or NULL
  bench_collective collective;
  bench_experts experts;
  allsum_compression compression;
  allsum_format format;  // of the norm's result, which then has no other output; or 0
  allsum_layout layout;
  bool norm;
  bool sharded;
} bench_op;

enum { BENCH_OPS = 20 };
extern const bench_op bench_ops[BENCH_OPS];

// NULL if there is none of this name.
const bench_op *bench_find_op(const char *name);

// The all-reduce, with the norm or without, and nothing else. Every contender has these two.
bool bench_is_basic(const bench_op *op);

// Whether it fuses a quantisation or a mixture of experts that could be a kernel of its own.
bool bench_can_unfuse(const bench_op *op);

// Whether its largest tensor holds a part for each rank.
bool bench_has_parts(const bench_op *op);

// The command line.
#pragma once

#include "bench/ops.h"

enum { BENCH_MAX_LIST = 64 };

typedef struct {
  int count;
  int at[BENCH_MAX_LIST];
} bench_numbers;

typedef struct {
  int count;
  const char *at[BENCH_MAX_LIST];
} bench_words;

typedef enum {
  BENCH_ALLSUM,
  BENCH_ALLSUM_ZERO_COPY,
  BENCH_ALLSUM_UNFUSED,
  BENCH_FLOOR,
  BENCH_NCCL,
  BENCH_NCCL_SYMMETRIC,
  BENCH_VLLM,
  BENCH_FLASHINFER,
  BENCH_SGLANG,
  BENCH_SGLANG_ZERO_COPY,
  BENCH_IMPLS,
} bench_impl;

// Each ends with NULL. A dtype's number is its allsum_dtype - 1.
extern const char *const bench_impl_names[];
extern const char *const bench_dtype_names[];

typedef struct {
  bench_numbers ranks;
  bench_numbers tokens;
  bench_numbers hidden;
  bench_numbers dtypes;
  bench_numbers ops;  // indices into bench_ops
  bench_numbers impls;
  bench_words libraries;
  bench_words reports;
  const char *csv;
  const char *peers;
  int max_blocks;
  bool forced;
  bool no_pdl;
  bool misalign;
  bool cold;
  bool host_memory;
  bool host_time;
  bool verbose;
} bench_options;

// Exits after --help, or with a message after a bad option. Enters the folder in which the
// user typed the command.
bench_options bench_parse_options(int argc, char **argv);

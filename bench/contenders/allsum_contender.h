// allsum as a contender: the linked build, or another one.
#pragma once

#include "bench/contender.h"

typedef struct {
  const char *library;  // a liballsum.so, or NULL for the linked one
  allsum_algorithm algorithm;
  allsum_transfer transfer;
  bool zero_copy;
} bench_allsum_setup;

// Valid until the next call.
const bench_contender *bench_allsum(const bench_allsum_setup *setup);

allsum_args bench_allsum_args(const bench_call *call, bench_pdl pdl);
allsum_norm bench_allsum_norm(const bench_call *call);

const char *bench_algorithm_name(allsum_algorithm algorithm);
const char *bench_transfer_name(allsum_transfer transfer);

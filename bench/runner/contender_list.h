// The contenders that a run times, in order.
#pragma once

#include "bench/contenders/allsum_contender.h"
#include "bench/runner/options.h"
#include "bench/runner/results.h"

// Names a contender without loading it, which only a rank may do.
typedef struct {
  char name[BENCH_NAME_BYTES];
  bench_impl impl;
  bench_allsum_setup allsum;
} bench_contender_spec;

typedef struct {
  int count;
  bench_contender_spec at[BENCH_IMPLS + 3 * BENCH_MAX_LIST];
} bench_contender_list;

// Leaves out a contender that has none of the ops, and, with a note, one whose plugin is missing.
void bench_list_contenders(bench_contender_list *list, const bench_options *options);

// Whether this contender is timed on this op.
bool bench_supports(bench_impl impl, const bench_op *op);

bool bench_is_allsum(const bench_contender_spec *spec);

// Loads the contender's plugin if it has one. NULL for the floor.
const bench_contender *bench_contender_of(const bench_contender_spec *spec,
                                          const bench_options *options);

// Who takes part in a run.
#ifndef ALLSUM_BENCH_ROSTER_H
#define ALLSUM_BENCH_ROSTER_H

#include "bench/allsum_contender.h"
#include "bench/options.h"
#include "bench/results.h"

typedef struct {
  char name[BENCH_NAME_BYTES];
  bench_impl impl;
  bench_allsum_setup allsum;
} bench_entrant;

typedef struct {
  int count;
  bench_entrant at[BENCH_IMPLS + 3 * BENCH_MAX_LIST];
} bench_roster;

// Leaves out a contender with no part in the run, and, with a note, one whose plug-in is not built.
void bench_fill_roster(bench_roster *roster, const bench_options *options);

// Whether this contender is timed on this op.
bool bench_takes_part(bench_impl impl, const bench_op *op);

bool bench_is_allsum(const bench_entrant *entrant);

// Loads the entrant's plug-in if it has one. NULL for the floor.
const bench_contender *bench_contender_of(const bench_entrant *entrant,
                                          const bench_options *options);

#endif  // ALLSUM_BENCH_ROSTER_H

// A run is a sequence of calls on which the ranks agree. Each rank decides for itself, each time,
// how to issue it: eagerly, as one graph, or cut into graphs and eager calls.
#ifndef ALLSUM_TESTS_SOAK_RUNS_H
#define ALLSUM_TESTS_SOAK_RUNS_H

#include "tests/soak/kinds.h"

enum { MOST_RUN_CALLS = 128, MOST_PIECES = 4, CUTTINGS = 2 };

// Kinds of one communicator that share a stream. The program never orders one lane with another.
typedef struct {
  kind *kinds;
  size_t kind_count;
  CUstream stream;
  CUstream branch;  // for captures, which may fork some of the kinds onto it
  CUevent event;
} lane;

typedef struct {
  size_t kind;
  size_t set;
  bool follows_skip;  // on all ranks
} run_call;

typedef struct {
  size_t end;
  CUgraphExec graph;  // NULL if it is eager
} run_piece;

typedef struct {
  const lane *lane;
  size_t count;
  run_call calls[MOST_RUN_CALLS];
  bool is_even;                               // all ranks replay it as one straight graph
  run_piece cuttings[CUTTINGS][MOST_PIECES];  // captured when first used; the first has one piece
  CUgraphExec never_replayed;
} run;

// Collective. `count` is even, and so is each kind's, which leaves the images with set 0.
void run_draw(soaker *s, run *r, const lane *on, size_t count);

void run_issue_eagerly(soaker *s, const run *r);
void run_issue(soaker *s, run *r);
void run_destroy_graphs(run *r);

#endif  // ALLSUM_TESTS_SOAK_RUNS_H

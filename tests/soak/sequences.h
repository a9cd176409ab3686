// A sequence is a list of calls on which the ranks agree. Each rank decides for itself, each time,
// how to issue it: eagerly, as one graph, or cut into graphs and eager calls.
#pragma once

#include "tests/soak/cases.h"

enum { MOST_SEQUENCE_CALLS = 128, MOST_PIECES = 4, SPLITS = 2 };

// The streams that some cases of one communicator share. The program never orders two such pairs.
typedef struct {
  soak_case *cases;
  size_t case_count;
  CUstream stream;
  CUstream branch;  // for captures, which may fork some of the cases onto it
  CUevent event;
} stream_pair;

typedef struct {
  size_t case_index;
  size_t set;
  bool follows_skip;  // on all ranks
} sequence_call;

typedef struct {
  size_t end;
  CUgraphExec graph;  // NULL if it is eager
} sequence_piece;

typedef struct {
  const stream_pair *streams;
  size_t count;
  sequence_call calls[MOST_SEQUENCE_CALLS];
  bool is_uniform;                             // all ranks replay it as one straight graph
  sequence_piece splits[SPLITS][MOST_PIECES];  // captured when first used; the first has one piece
  CUgraphExec never_replayed;
} sequence;

// Collective. `count` is even, and so is each case's, which leaves the images with set 0.
void sequence_draw(soak_state *s, sequence *seq, const stream_pair *on, size_t count);

void sequence_issue_eagerly(soak_state *s, const sequence *seq);
void sequence_issue(soak_state *s, sequence *seq);
void sequence_destroy_graphs(sequence *seq);

// A round: some communicators, and all that the program holds to call them.
#pragma once

#include "tests/soak/sequences.h"

enum { MOST_COMMS = 8, SPARE_STREAMS = 2, LAST_CALLS = 3 };

typedef struct {
  allsum_comm *comms[MOST_COMMS];
  size_t comm_count;
  stream_pair streams[MOST_COMMS + SPARE_STREAMS];
  size_t stream_count;
  soak_case *cases;
  size_t case_count;
  uint32_t *wrong_words;  // on the device, for each case
  sequence *sequences;
  size_t sequence_count;
  // For the ending, on one communicator. They differ only in their data, so that nothing but their
  // order tells them apart.
  trial *last_calls[LAST_CALLS];
  uint64_t calls;
} soak_round;

// All are collective.
void round_begin(soak_state *s, soak_round *r, size_t cases);

// Issues one sequence, and waits for nothing.
void round_step(soak_state *s, soak_round *r);

// Waits for this rank's calls, and fails unless all were right.
void round_check(const soak_state *s, const soak_round *r);

// endings.c. Destroys the communicators in a random way, and checks all the round's results.
void round_end(soak_state *s, soak_round *r);

// Local.
void round_destroy_graphs(soak_round *r);

// Once the communicators are destroyed.
void round_free(const soak_state *s, soak_round *r);

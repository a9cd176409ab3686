// A case is one random call with two sets of data. After a call, one kernel checks its whole image
// and writes the other set over it, so a peer that still reads the input, or a stale buffer, gives
// a wrong result.
#pragma once

#include "tests/harness/trial.h"
#include "tests/soak/state.h"

typedef struct {
  trial *trial;
  char *sets;             // on the device: before and expected for set 0, then for set 1
  uint32_t *wrong_words;  // on the device
  unsigned check_blocks;
} soak_case;

// Collective.
trial_spec draw_spec(soak_state *s);

// Collective. A trial whose tensors outlive the communicator.
trial *kept_trial(const soak_state *s, allsum_comm *comm, trial_spec spec);

// Collective. The image starts with set 0.
soak_case case_new(soak_state *s, allsum_comm *comm, uint32_t *wrong_words,
                   unsigned most_check_blocks);
void case_free(soak_case *c);

// `set` is the one that the image holds.
void call_and_check(soak_state *s, const soak_case *c, size_t set, CUstream stream);

// Takes the call's place in a way of this rank's choosing, and leaves its tensors alone.
void skip_call(soak_state *s, const trial *t, CUstream stream);

// A kind is one random call with two sets of data. After a call, one kernel checks its whole image
// and writes the other set over it, so a peer that still reads the input, or a stale buffer, gives
// a wrong result.
#ifndef ALLSUM_TESTS_SOAK_KINDS_H
#define ALLSUM_TESTS_SOAK_KINDS_H

#include "tests/harness/trial.h"
#include "tests/soak/soaker.h"

typedef struct {
  trial *trial;
  char *sets;             // on the device: before and expected for set 0, then for set 1
  uint32_t *wrong_words;  // on the device
  unsigned check_blocks;
} kind;

// Collective.
trial_spec draw_spec(soaker *s);

// Collective. A trial whose tensors outlive the communicator.
trial *lasting_trial(const soaker *s, allsum_comm *comm, trial_spec spec);

// Collective. The image starts with set 0.
kind kind_new(soaker *s, allsum_comm *comm, uint32_t *wrong_words, unsigned most_check_blocks);
void kind_free(kind *k);

// `set` is the one that the image holds.
void call_and_check(soaker *s, const kind *k, size_t set, CUstream stream);

// Takes the call's place in a way of this rank's choosing, and leaves its tensors alone.
void skip_call(soaker *s, const trial *t, CUstream stream);

#endif  // ALLSUM_TESTS_SOAK_KINDS_H

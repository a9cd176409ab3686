// A litmus test is a tiny program, run under many seeds, that notes whether it saw a surprise.
#ifndef ALLSUM_SIM_LITMUS_LITMUS_H
#define ALLSUM_SIM_LITMUS_LITMUS_H

#include "sim/sim.h"
#include "support/launcher/backend.h"
#include "support/launcher/ranks.h"
#include "tests/gtest_adapter/test.h"
#include "tests/sim/litmus/kernels.h"

enum { SURPRISE = 2, DEADLINE_S = 1000 };

// `args` has this rank's zeroed mailbox and the other's, or with one rank its own again.
typedef int (*litmus)(job_rank *self, litmus_args args);

typedef struct {
  litmus body;
  int ranks;  // 1 or 2
  mistake omitted;
  sim_machine machine;
} experiment;

// The first result that is not 0, if any rank has one.
int outcome(experiment setup);

// Whether any of some dozens of seeds gives `result`. The others must give 0.
bool ever(int result, experiment setup);

// The same, for a result that comes with a report that holds `words`.
void check_reported(int result, const char *words, experiment setup);

CUfunction kernel(const char *name);
void launch(job_rank *self, const char *name, unsigned threads, litmus_args args);

// Both wait for the stream. The second is a SURPRISE unless the first `count` words seen are 1.
mailbox read_mailbox(job_rank *self, litmus_args args);
int expect_ones(job_rank *self, litmus_args args, int count);

#endif  // ALLSUM_SIM_LITMUS_LITMUS_H

// What the parts of the soak share on one rank.
#pragma once

#include "sim/sim.h"
#include "tests/soak/soak.h"

// A program for the GPU lacks these, so ask job_is_simulated first.
#pragma weak sim_fail_call
#pragma weak sim_live_resources
#pragma weak sim_use

typedef struct {
  job_rank *self;
  soak_options options;
  CUfunction check_and_refill;
  uint64_t shared_random;  // the same on all ranks
  uint64_t own_random;
  int round;
} soak_state;

// Each gives a number below `limit`: the same on all ranks, or this rank's own.
uint32_t draw_shared(soak_state *s, size_t limit);
uint32_t draw_own(soak_state *s, size_t limit);

// The same on all ranks, and even on a logarithmic scale from 1 to `most`.
size_t draw_shared_size(soak_state *s, size_t most);

__attribute__((format(printf, 2, 3))) _Noreturn void soak_fail(const soak_state *s,
                                                               const char *format, ...);

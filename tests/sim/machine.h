// What the tests that need the simulator share.
#ifndef ALLSUM_TESTS_SIM_MACHINE_H
#define ALLSUM_TESTS_SIM_MACHINE_H

#include "sim/sim.h"
#include "tests/harness/harness.h"

static inline void on_machine(sim_machine machine, int size, rank_body body) {
  sim_use(&machine);
  on_ranks(size, body);
  sim_use(NULL);
}

// Afterwards sim_link_traffic gives the bytes of this call alone.
static inline void call_and_count_traffic(job_rank *self, trial *t) {
  job_barrier(self);
  if (self->rank == 0) sim_reset_traffic();
  job_barrier(self);
  CHECK_OK(trial_call(t, self->stream));
  check_result(t, self->stream);
  job_barrier(self);
}

#endif  // ALLSUM_TESTS_SIM_MACHINE_H

// What the tests that need the simulator share.
#pragma once

#include "sim/sim.h"
#include "tests/harness/harness.h"

static inline void on_machine(sim_machine machine, int size, rank_body body) {
  sim_use(&machine);
  on_ranks(size, body);
  sim_use(NULL);
}

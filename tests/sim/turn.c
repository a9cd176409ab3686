#include "tests/sim/turn.h"

#include "tests/sim/grid.h"
#include "tests/sim/queue.h"
#include "tests/sim/warps.h"

bool sim_take_turn(void) {
  sim_advance_streams();
  sim_admit_blocks();
  sim_run_warps();
  bool busy = sim_admit_blocks();
  busy |= sim_trickle_stores();
  busy |= sim_advance_streams();
  return busy || sim_warps_are_ready();
}

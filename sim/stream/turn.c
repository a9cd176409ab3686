#include "sim/stream/turn.h"

#include "sim/gpu/grid.h"
#include "sim/gpu/warps.h"
#include "sim/stream/queue.h"

bool sim_take_turn(void) {
  sim_advance_streams();
  sim_admit_blocks();
  sim_run_warps();
  bool busy = sim_admit_blocks();
  busy |= sim_trickle_stores();
  busy |= sim_advance_streams();
  return busy || sim_warps_are_ready();
}

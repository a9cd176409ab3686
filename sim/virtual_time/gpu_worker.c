// The GPU worker does its process's GPU work, a step at a time.
#include "sim/gpu/grid.h"
#include "sim/gpu/warps.h"
#include "sim/sanitizers.h"
#include "sim/stream/queue.h"
#include "sim/virtual_time/scheduler.h"
#include "support/launcher/backend.h"

// Any rank falls behind now and then; the machine's stalled one does so often.
static uint64_t draw_stall(void) {
  const sim_machine *machine = &sim_world->machine;
  if (machine->stall.seconds > 0 && machine->stall.process == sim_process && sim_one_in(2)) {
    return (uint64_t)(machine->stall.seconds * (double)SIM_SECOND);
  }
  return sim_one_in(32) ? sim_random(100 * SIM_MICROSECOND) : 0;
}

static void wait_for_next_step(bool busy) {
  if (busy) {
    sim_yield_for(1 + sim_random(4 * SIM_MICROSECOND));
  } else if (sim_warp_delay_end() != SIM_NEVER) {
    sim_idle_until(sim_warp_delay_end(), false);
  } else {
    sim_idle_until(sim_next_slow_check(), true);
  }
  uint64_t stall = draw_stall();
  if (stall && !sim_world->deadlocked) sim_yield_for(stall);
}

void *sim_run_gpu_worker(void *unused) {
  (void)unused;
  sim_hide_from_tsan();
  sim_warps_init();
  while (!sim_world->deadlocked) wait_for_next_step(sim_step_gpus());
  sim_report_threads();
  sim_report_streams();
  sim_report_grids();
  job_exit(JOB_KILLED);
}

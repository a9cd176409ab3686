// The scheduler for threads that run freely, and wait in ways that the simulator cannot see. A
// driver call holds the machine's lock. There is no GPU worker: a waiting thread does its work.
#include "sim/scheduler.h"

#include <time.h>

#include "sim/real_time/machine.h"
#include "sim/stream/queue.h"

// A poller oversleeps by this fraction of the time since the last progress, up to a limit.
enum { OVERSLEEP_DIVISOR = 8 };
static const uint64_t LONGEST_OVERSLEEP = 20 * SIM_MILLISECOND;

bool sim_is_simulated_thread(void) { return sim_has_joined(); }

static void enter(void) {
  sim_lock_machine();
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  sim_world->now = (uint64_t)now.tv_sec * SIM_SECOND + (uint64_t)now.tv_nsec;
  sim_reap_processes();
}

void sim_begin_call(void) {
  if (!sim_has_joined()) sim_fault("a forked child calls the driver");
  enter();
}

// Copies and events need no wait, so they are complete when their call returns.
void sim_end_call(void) {
  while (sim_advance_streams()) continue;
  sim_unlock_machine();
}

void sim_yield_for(uint64_t nanoseconds) {
  struct timespec time = {(time_t)(nanoseconds / SIM_SECOND), (long)(nanoseconds % SIM_SECOND)};
  sim_unlock_machine();
  if (nanoseconds) nanosleep(&time, NULL);
  enter();
}

void sim_sleep(uint64_t nanoseconds) {
  uint64_t oversleep = (sim_world->now - sim_world->progress_at) / OVERSLEEP_DIVISOR;
  sim_yield_for(nanoseconds + MIN(oversleep, LONGEST_OVERSLEEP));
}

void sim_wait_until(sim_condition holds, const void *arg, const char *call) {
  (void)call;
  while (!holds(arg)) {
    if (sim_step_gpus()) {
      sim_yield_for(0);
    } else if (!holds(arg)) {
      sim_sleep(SIM_MICROSECOND);
    }
  }
}

// Waiters poll, so nobody needs waking.
void sim_wake_gpu_worker(int process) { (void)process; }

void sim_notify(void) {}

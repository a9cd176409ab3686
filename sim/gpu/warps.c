// A random ready warp runs, lane after lane, until every lane waits or the warp is preempted.
#include "sim/gpu/warps.h"

#include "sim/gpu/threads.h"

enum { MAX_READY_WARPS = 1 << 16, CLOCK_READS_OF_A_WAIT = 8 };

sim_thread *sim_self;
const sim_indices *sim_own_indices;

static sim_fiber worker_fiber;
static sim_warp *ready[MAX_READY_WARPS];
static uint32_t ready_count;

static uint32_t first_lane;     // of this slice
static uint32_t accesses_left;  // of this slice

static sim_warp *delayed_warp;  // held back while the rest of the machine goes on
static uint64_t delay_end = SIM_NEVER;

static uint64_t changes_seen;
static uint64_t next_slow_check = SIM_NEVER;
static uint64_t slow_checks;

void sim_warps_init(void) { sim_fiber_adopt(&worker_fiber); }

bool sim_warps_are_ready(void) {
  return ready_count || changes_seen != sim_world->polled_changes[sim_process];
}

uint64_t sim_warp_delay_end(void) { return delay_end; }

uint64_t sim_next_slow_check(void) { return next_slow_check; }

// ---- Waking -------------------------------------------------------------------------------------

static void schedule(sim_warp *warp) {
  if (warp->scheduled || !warp->ready) return;
  if (ready_count == MAX_READY_WARPS) sim_fault("more than %d resident warps", MAX_READY_WARPS);
  warp->scheduled = true;
  ready[ready_count++] = warp;
}

void sim_wake_warp(sim_warp *warp, sim_wait reason) {
  warp->ready |= warp->waiting[reason];
  warp->waiting[reason] = 0;
  schedule(warp);
}

void sim_wake_block(sim_block *block, sim_wait reason) {
  for (uint32_t i = 0; i < block->warp_count; i++) sim_wake_warp(&block->warps[i], reason);
}

void sim_wake_grid(sim_grid *grid, sim_wait reason) {
  for (sim_cluster *cluster = grid->clusters; cluster; cluster = cluster->next) {
    for (uint32_t i = 0; i < cluster->size; i++) sim_wake_block(cluster->blocks[i], reason);
  }
}

static void wake_pollers(void) {
  bool slow_check_is_due = sim_world->now >= next_slow_check;
  if (!slow_check_is_due && changes_seen == sim_world->polled_changes[sim_process]) return;
  if (slow_check_is_due) {
    slow_checks++;
    next_slow_check = SIM_NEVER;
    sim_commit_weak_stores();
  }
  changes_seen = sim_world->polled_changes[sim_process];
  for (sim_grid *grid = sim_grids; grid; grid = grid->next) sim_wake_grid(grid, SIM_WAIT_POLL);
}

// ---- Running ------------------------------------------------------------------------------------

static sim_fiber *select_lane(sim_warp *warp) {
  uint32_t rotated = warp->ready >> first_lane | warp->ready << (-first_lane % SIM_WARP);
  uint32_t lane = ((uint32_t)__builtin_ctz(rotated) + first_lane) % SIM_WARP;
  warp->ready &= ~(1U << lane);
  sim_self = &warp->lanes[lane];
  sim_own_indices = &sim_self->indices;
  return sim_self->fiber;
}

static uint32_t own_lane(void) { return 1U << sim_self->agent.id % SIM_WARP; }

static void switch_to_next_lane(void) {
  sim_fiber *own = sim_self->fiber;
  sim_warp *warp = sim_self->warp;
  sim_fiber_switch(own, warp->ready ? select_lane(warp) : &worker_fiber);
}

void sim_park(sim_wait reason) {
  sim_self->warp->waiting[reason] |= own_lane();
  switch_to_next_lane();
}

void sim_maybe_preempt(void) {
  sim_self->clock_reads = 0;
  if (--accesses_left) return;
  sim_self->warp->ready |= own_lane();
  sim_fiber_switch(sim_self->fiber, &worker_fiber);
}

// A fiber serves one kernel thread after another.
static void run_threads(void) {
  for (;;) {
    const sim_launch *launch = &sim_self->block->grid->launch;
    launch->kernel->body(launch->args);
    sim_leave_cluster();
    sim_leave_block();
    sim_fiber_release(sim_self->fiber);
    switch_to_next_lane();
  }
}

void sim_start_warp(sim_warp *warp, uint32_t lanes) {
  for (uint32_t i = 0; i < lanes; i++) {
    warp->lanes[i].fiber = sim_fiber_acquire(run_threads);
    warp->ready |= 1U << i;
  }
  schedule(warp);
}

// Favours the newest, which lets some warps get far ahead of the others.
static sim_warp *take_ready_warp(void) {
  uint32_t index = sim_one_in(2) ? ready_count - 1 : sim_random(ready_count);
  sim_warp *warp = ready[index];
  ready[index] = ready[--ready_count];
  return warp;
}

static void requeue(sim_warp *warp) {
  warp->scheduled = false;
  schedule(warp);
}

static void run_slice(sim_warp *warp) {
  first_lane = sim_random(SIM_WARP);
  accesses_left = 1 + sim_random(sim_one_in(8) ? 32 : 4096);
  sim_fiber_switch(&worker_fiber, select_lane(warp));
  requeue(warp);
}

static void manage_delay(void) {
  if (delayed_warp && sim_world->now >= delay_end) {
    requeue(delayed_warp);
    delayed_warp = NULL;
    delay_end = SIM_NEVER;
  } else if (!delayed_warp && ready_count && sim_one_in(16)) {
    delayed_warp = take_ready_warp();
    delay_end = sim_world->now + sim_random(40 * SIM_MICROSECOND);
  }
}

void sim_run_warps(void) {
  wake_pollers();
  manage_delay();
  for (uint32_t slices = 1 + sim_random(sim_one_in(3) ? 8 : 2048); slices > 0; slices--) {
    if (!ready_count) sim_deliver_async_stores(true);
    if (!ready_count) break;
    run_slice(take_ready_warp());
    sim_deliver_async_stores(false);
  }
  sim_deliver_async_stores(true);
}

// ---- Waiting for memory and for time ------------------------------------------------------------

static void park_until_change(void) {
  if (next_slow_check == SIM_NEVER) next_slow_check = sim_world->now + SIM_MILLISECOND;
  sim_park(SIM_WAIT_POLL);
}

bool sim_spin(void) {
  sim_thread *self = sim_self;
  // A change since this thread's loads may have woken the pollers before this one had parked.
  bool missed_change = self->polling && self->changes_seen < changes_seen;
  self->polling = false;
  self->clock_reads = 0;
  if (missed_change) return false;
  uint64_t slow_checks_before = slow_checks;
  park_until_change();
  return slow_checks != slow_checks_before || sim_one_in(64);
}

// The clock does not advance during a step, so a thread that only polls the clock must yield.
uint64_t sim_clock(void) {
  if (++sim_self->clock_reads % CLOCK_READS_OF_A_WAIT == 0) park_until_change();
  return sim_world->now;
}

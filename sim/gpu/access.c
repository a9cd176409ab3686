// A kernel thread's loads and stores of global memory.
#include "sim/gpu/stale_loads.h"
#include "sim/gpu/threads.h"

static int own_gpu(void) { return sim_self->block->grid->launch.view->gpu; }

static sim_traffic *link_to(const sim_span *span) {
  return &sim_world->traffic[own_gpu()][span->region->gpu];
}

__attribute__((always_inline)) static inline sim_span checked_span(const char *verb,
                                                                   const void *address,
                                                                   size_t bytes) {
  sim_maybe_preempt();
  sim_span span = {.address = (char *)address, .bytes = bytes};
  const char *problem =
      sim_check_access(sim_self->block->grid->launch.view, address, bytes, &span.region);
  if (!problem && ((uintptr_t)address & (bytes - 1))) problem = "it is misaligned";
  if (problem) sim_kernel_fault("cannot %s %zu bytes at %p: %s", verb, bytes, address, problem);
  return span;
}

static void note_poll(const sim_span *span) {
  span->region->pollers |= (uint16_t)(1U << sim_process);
  sim_self->polled = span->address;
  if (sim_self->polling) return;
  sim_self->polling = true;
  sim_self->changes_seen = sim_world->polled_changes[sim_process];
}

void sim_load(void *value, const void *from, size_t bytes, sim_order order) {
  sim_span span = checked_span("load", from, bytes);
  link_to(&span)->read += bytes;
  sim_agent *agent = &sim_self->agent;
  if (order == SIM_WEAK && sim_read_stale(agent, &span, value)) return;
  if (order != SIM_WEAK) note_poll(&span);
  if (order == SIM_ACQUIRE) agent->acquired = sim_latest_release();
  sim_read(agent, &span, value);
}

void sim_store(void *to, const void *value, size_t bytes, sim_order order) {
  sim_span span = checked_span("store", to, bytes);
  link_to(&span)->written += bytes;
  if (order == SIM_RELEASE) sim_commit_ordered_before(&sim_self->agent);
  if (sim_loses_writes(own_gpu(), span.region->gpu)) return;
  const sim_grid *grid = sim_self->block->grid;
  bool strong = order != SIM_WEAK;
  if ((strong ? grid->strong_policy : grid->weak_policy) == SIM_COMMIT_AT_ONCE) {
    sim_write_now(&span, value);
  } else {
    sim_write_buffered(&sim_self->agent, &span, value, strong);
  }
}

uint32_t sim_atomic_add(uint32_t *to, uint32_t value, uint32_t last) {
  sim_span span = checked_span("atomic add", to, sizeof *to);
  if (span.region->gpu != own_gpu()) sim_kernel_fault("an atomic on memory beyond its own GPU");
  sim_commit_at(&span);
  uint32_t old = *to;
  uint32_t next = (uint32_t)(((uint64_t)old + value) % ((uint64_t)last + 1));
  sim_write_now(&span, &next);
  return old;
}

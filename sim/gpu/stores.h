// Stores in flight. A store waits in its block's outbox until it lands in memory, where everyone
// sees it at once. Until then only the threads that it is ordered before can see it.
#ifndef ALLSUM_SIM_GPU_STORES_H
#define ALLSUM_SIM_GPU_STORES_H

#include "sim/gpu/memory.h"

enum { SIM_LINE = 16 };  // the bytes of the widest access

typedef struct sim_link {
  struct sim_link *previous, *next;
} sim_link;

typedef struct {
  sim_link weak, strong;
  uint32_t issued;  // numbers the block's stores
} sim_outbox;

// A kernel thread, as the memory model sees it.
typedef struct {
  sim_outbox *outbox;
  uint32_t id;        // within its block
  uint32_t synced;    // a barrier has ordered the block's stores below this number before it
  uint64_t acquired;  // see stale.h
} sim_agent;

typedef struct {
  char *address;  // aligned to `bytes`
  size_t bytes;
  sim_region *region;
} sim_span;

// Uses no absolute address, since those differ between replays.
static inline size_t sim_line_hash(const sim_span *span) {
  size_t line = (uintptr_t)span->address / SIM_LINE - (uintptr_t)span->region->start / SIM_LINE;
  return line + line / 1024 * 331 + span->region->serial * 2531;
}

void sim_outbox_init(sim_outbox *outbox);
bool sim_outbox_is_empty(const sim_outbox *outbox);

void sim_read(const sim_agent *agent, const sim_span *span, void *value);
void sim_write_now(const sim_span *span, const void *value);
void sim_write_later(const sim_agent *agent, const sim_span *span, const void *value, bool strong);

// Lands whatever is in flight to the same line, since stores to one address keep their order.
void sim_land_at(const sim_span *span);

// Lands all that is ordered before the agent's next instruction: the work of a release.
void sim_land_ordered_before(const sim_agent *agent);

// `stores` is an outbox's weak or strong list. The second lands some stores, and parts of others.
void sim_land_all(sim_link *stores);
void sim_land_some(sim_link *stores);

static inline bool sim_is_empty(const sim_link *stores) { return stores->next == stores; }

#endif  // ALLSUM_SIM_GPU_STORES_H

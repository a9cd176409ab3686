// A store waits in its block's store buffer until it commits to memory, where everyone sees it at
// once. Until then only the threads that it is ordered before can see it. Weak is PTX's word for a
// plain access, and strong for one that is relaxed, acquire or release.
#pragma once

#include "sim/gpu/memory.h"

enum { SIM_LINE = 16 };  // the bytes of the widest access

typedef struct sim_store_list {
  struct sim_store_list *previous, *next;
} sim_store_list;

typedef struct {
  sim_store_list weak, strong;
  uint32_t issued;  // numbers the block's stores
} sim_store_buffer;

// A kernel thread, as the memory model sees it.
typedef struct {
  sim_store_buffer *store_buffer;
  uint32_t id;        // within its block
  uint32_t synced;    // a barrier has ordered the block's stores below this number before it
  uint64_t acquired;  // see stale_loads.h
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

void sim_store_buffer_init(sim_store_buffer *buffer);
bool sim_store_buffer_is_empty(const sim_store_buffer *buffer);

void sim_read(const sim_agent *agent, const sim_span *span, void *value);
void sim_write_now(const sim_span *span, const void *value);
void sim_write_buffered(const sim_agent *agent, const sim_span *span, const void *value,
                        bool strong);

// Commits any buffered store to the same line, since stores to one address keep their order.
void sim_commit_at(const sim_span *span);

// Commits all that is ordered before the agent's next instruction: the work of a release.
void sim_commit_ordered_before(const sim_agent *agent);

// `stores` is a buffer's weak or strong list. The second commits some stores, and parts of others.
void sim_commit_all(sim_store_list *stores);
void sim_commit_some(sim_store_list *stores);

static inline bool sim_is_empty(const sim_store_list *stores) { return stores->next == stores; }

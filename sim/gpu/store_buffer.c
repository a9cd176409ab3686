// A process keeps its buffered stores in a direct-mapped table, so a load finds the one that it
// might see in a single probe. A store that needs a taken slot commits the older one.
#include "sim/gpu/store_buffer.h"

#include <string.h>

#include "sim/gpu/stale_loads.h"

enum { ALL_WORDS = 0xF, SLOTS = 1 << 14 };

typedef struct {
  sim_store_list link;  // first, so that a link is its store
  sim_store_buffer *store_buffer;
  sim_region *region;
  char *address;
  uint32_t number;
  uint16_t thread;
  uint8_t bytes;
  uint8_t pieces;  // those yet to commit, one bit each
  char value[SIM_LINE];
} store;

static store slots[SLOTS];
static size_t in_flight;

// A packet is four words that commit on their own. Anything smaller is atomic.
static size_t piece_bytes(const store *pending) {
  return pending->bytes == SIM_LINE ? sizeof(uint32_t) : pending->bytes;
}

// Constant sizes, so that each copy is one instruction.
static void copy(void *to, const void *from, size_t bytes) {
  if (bytes == 16) {
    memcpy(to, from, 16);
  } else if (bytes == 8) {
    memcpy(to, from, 8);
  } else if (bytes == 4) {
    memcpy(to, from, 4);
  } else {
    memcpy(to, from, bytes);
  }
}

static store *slot_for(const sim_span *span) { return &slots[sim_line_hash(span) % SLOTS]; }

static store *pending_at(const sim_span *span) {
  if (!in_flight) return NULL;
  store *slot = slot_for(span);
  bool same_line = (uintptr_t)slot->address / SIM_LINE == (uintptr_t)span->address / SIM_LINE;
  return slot->pieces && same_line ? slot : NULL;
}

static bool is_ordered_before(const store *pending, const sim_agent *agent) {
  if (pending->store_buffer != agent->store_buffer) return false;
  return pending->thread == agent->id || pending->number < agent->synced;
}

static void copy_pieces(char *to, const store *pending, unsigned pieces) {
  size_t bytes = piece_bytes(pending);
  if (pieces == ALL_WORDS) {
    copy(to, pending->value, SIM_LINE);
    return;
  }
  for (; pieces; pieces &= pieces - 1) {
    size_t offset = (size_t)__builtin_ctz(pieces) * bytes;
    copy(to + offset, pending->value + offset, bytes);
  }
}

static void commit_pieces(store *pending, unsigned pieces) {
  copy_pieces(pending->address, pending, pending->pieces & pieces);
  sim_wake_pollers(pending->region);
  pending->pieces &= (uint8_t)~pieces;
  if (pending->pieces) return;
  pending->link.previous->next = pending->link.next;
  pending->link.next->previous = pending->link.previous;
  in_flight--;
}

static void commit(store *pending) { commit_pieces(pending, pending->pieces); }

void sim_store_buffer_init(sim_store_buffer *buffer) {
  buffer->weak = (sim_store_list){&buffer->weak, &buffer->weak};
  buffer->strong = (sim_store_list){&buffer->strong, &buffer->strong};
}

bool sim_store_buffer_is_empty(const sim_store_buffer *buffer) {
  return sim_is_empty(&buffer->weak) && sim_is_empty(&buffer->strong);
}

void sim_read(const sim_agent *agent, const sim_span *span, void *value) {
  const store *pending = sim_store_buffer_is_empty(agent->store_buffer) ? NULL : pending_at(span);
  if (!pending || !is_ordered_before(pending, agent)) {
    copy(value, span->address, span->bytes);
    return;
  }
  char line[SIM_LINE] = {0};
  char *wanted = line + (uintptr_t)span->address % SIM_LINE;
  copy(wanted, span->address, span->bytes);
  copy_pieces(line + (uintptr_t)pending->address % SIM_LINE, pending, pending->pieces);
  copy(value, wanted, span->bytes);
}

void sim_commit_at(const sim_span *span) {
  store *pending = pending_at(span);
  if (pending) commit(pending);
}

void sim_write_now(const sim_span *span, const void *value) {
  sim_commit_at(span);
  copy(span->address, value, span->bytes);
  sim_wake_pollers(span->region);
}

void sim_write_buffered(const sim_agent *agent, const sim_span *span, const void *value,
                        bool strong) {
  store *slot = slot_for(span);
  if (slot->pieces) commit(slot);
  sim_store_list *list = strong ? &agent->store_buffer->strong : &agent->store_buffer->weak;
  *slot = (store){.link = {list->previous, list},
                  .store_buffer = agent->store_buffer,
                  .region = span->region,
                  .address = span->address,
                  .number = agent->store_buffer->issued++,
                  .thread = (uint16_t)agent->id,
                  .bytes = (uint8_t)span->bytes,
                  .pieces = span->bytes == SIM_LINE ? ALL_WORDS : 1};
  copy(slot->value, value, span->bytes);
  list->previous->next = &slot->link;
  list->previous = &slot->link;
  in_flight++;
}

static void commit_ordered(sim_store_list *stores, const sim_agent *agent) {
  for (sim_store_list *link = stores->next; link != stores; link = link->next) {
    store *pending = (store *)link;
    if (!is_ordered_before(pending, agent)) continue;
    sim_keep_old_value(&(sim_span){pending->address, pending->bytes, pending->region});
    commit(pending);
  }
}

void sim_commit_ordered_before(const sim_agent *agent) {
  commit_ordered(&agent->store_buffer->weak, agent);
  commit_ordered(&agent->store_buffer->strong, agent);
}

void sim_commit_all(sim_store_list *stores) {
  while (!sim_is_empty(stores)) commit((store *)stores->next);
}

void sim_commit_some(sim_store_list *stores) {
  for (sim_store_list *link = stores->next; link != stores; link = link->next) {
    uint32_t choice = sim_random(64);  // half commit, a quarter tear, a quarter stay
    if (choice < 48) commit_pieces((store *)link, choice < 16 ? choice : ALL_WORDS);
  }
}

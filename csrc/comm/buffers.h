// Buffers for zero copy, from allsum_mem_alloc.
#pragma once

#include "csrc/ipc/peer_memory.h"

typedef struct allsum_buffer {
  struct allsum_buffer *next;
  allsum_peer_memory memory;
  bool is_kept;   // destroy leaves it
  bool is_freed;  // by the caller; it stays while a graph uses it
} allsum_buffer;

struct allsum_communicator;

// The caller's buffer that holds all of these bytes, or NULL.
const allsum_peer_memory *allsum_find_buffer(const struct allsum_communicator *comm,
                                             const void *start, size_t bytes);

// For a set of buffers. Two that share a bit only keep each other alive.
static inline uint64_t allsum_buffer_bit(const allsum_peer_memory *buffer) {
  return UINT64_C(1) << buffer->number % 64;
}

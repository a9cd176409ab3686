// A quick 64-bit hash, for digests and file names.
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint64_t allsum_hash(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15 + 1;
  hash = (hash ^ hash >> 32) * 0xD6E8FEB86659FD93;
  return hash ^ hash >> 32;
}

// NULL counts as empty.
static inline uint64_t allsum_hash_text(uint64_t hash, const char *text) {
  for (; text && *text; text++) hash = allsum_hash(hash, (unsigned char)*text);
  return allsum_hash(hash, 0);
}

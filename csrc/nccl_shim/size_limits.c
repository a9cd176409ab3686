#include "csrc/nccl_shim/size_limits.h"

// docs/nccl.md derives both.
enum { MULTICAST_BYTES = 2 << 20, UNICAST_BYTES = 8 << 20 };

front_limits front_choose_limits(const front_settings *settings, bool has_multicast,
                                 bool has_profile) {
  uint64_t bytes = settings->has_max_bytes ? settings->max_bytes
                   : has_multicast         ? MULTICAST_BYTES
                                           : UNICAST_BYTES;
  if (settings->is_batch_invariant) return (front_limits){UINT64_MAX, bytes, "batch invariance"};
  if (settings->has_max_bytes) return (front_limits){bytes, bytes, "ALLSUM_NCCL_MAX_SIZE"};
  if (has_profile) return (front_limits){UINT64_MAX, bytes, "a tuning profile"};
  return (front_limits){bytes, bytes, has_multicast ? "multicast" : "no multicast"};
}

// Up to what size allsum serves a call. It rests only on values that all ranks share.
#ifndef ALLSUM_NCCL_SHIM_SIZE_LIMITS_H
#define ALLSUM_NCCL_SHIM_SIZE_LIMITS_H

#include "csrc/nccl_shim/settings.h"

// In bytes of a call's larger tensor.
typedef struct {
  uint64_t reduced;
  uint64_t moved;
  const char *reason;
} front_limits;

front_limits front_choose_limits(const front_settings *settings, bool has_multicast,
                                 bool has_profile);

#endif  // ALLSUM_NCCL_SHIM_SIZE_LIMITS_H

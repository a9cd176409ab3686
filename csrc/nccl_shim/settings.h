// The front end's environment variables.
#ifndef ALLSUM_NCCL_SHIM_SETTINGS_H
#define ALLSUM_NCCL_SHIM_SETTINGS_H

#include <stdbool.h>

#include "csrc/nccl_shim/abi.h"

typedef struct {
  bool is_batch_invariant;
  bool orders_graphs;
  bool logs;
} front_settings;

nccl_result front_read_settings(front_settings *settings);

// allsum's settings, with the defaults that suit a program written for NCCL.
allsum_config front_allsum_config(const front_settings *settings, int device);

#endif  // ALLSUM_NCCL_SHIM_SETTINGS_H

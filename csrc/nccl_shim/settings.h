// The NCCL shim's environment variables.
#ifndef ALLSUM_NCCL_SHIM_SETTINGS_H
#define ALLSUM_NCCL_SHIM_SETTINGS_H

#include <stdbool.h>

#include "csrc/nccl_shim/abi.h"

typedef struct {
  bool is_batch_invariant;
  bool orders_graphs;
  bool logs;
} shim_settings;

nccl_result shim_read_settings(shim_settings *settings);

// allsum's settings, with the defaults that suit a program written for NCCL.
allsum_config shim_allsum_config(const shim_settings *settings, int device);

#endif  // ALLSUM_NCCL_SHIM_SETTINGS_H

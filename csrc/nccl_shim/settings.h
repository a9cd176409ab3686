// The NCCL shim's environment variables.
#pragma once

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

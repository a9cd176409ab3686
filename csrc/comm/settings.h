// Settings: the caller's config, over the environment, over the defaults.
#pragma once

#include <limits.h>
#include <stdint.h>

#include "allsum.h"

#define ALLSUM_NOT_SET (UINT64_MAX - 1)

typedef struct {
  int device;
  uint64_t max_blocks;  // 0 for the default
  uint64_t workspace_bytes;
  uint64_t host_workspace_bytes;
  uint64_t transport;
  uint64_t timeout_ms;
  uint64_t init_timeout_ms;
  uint64_t orders_graphs;
  uint64_t debug;
  uint64_t serve_up_to;    // or ALLSUM_NOT_SET
  uint64_t job;            // a hash
  char profile[PATH_MAX];  // empty for none
} allsum_settings;

// Even after a failure, `job` and `init_timeout_ms` are valid, so that the peers can be told.
allsum_status allsum_read_settings(allsum_settings *settings, const allsum_config *given);

// Takes the rank and size from the launcher's variables, and mixes its job's identity into `*job`.
allsum_status allsum_read_launcher(int *rank, int *size, uint64_t *job);

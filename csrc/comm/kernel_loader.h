// The embedded kernels, loaded into one context.
#pragma once

#include <stdbool.h>

#include "csrc/ipc/device.h"
#include "csrc/plan/variants.h"

enum { ALLSUM_DTYPES = ALLSUM_INT64 };

typedef struct {
  // [variant][has norm][dtype - 1][kind]. A kind that does not exist has a broader one.
  CUfunction functions[ALLSUM_VARIANTS][2][ALLSUM_DTYPES][ALLSUM_KINDS];
  CUfunction gate;
  CUfunction skip;
  CUfunction probe_store;
  CUfunction probe_check;
  // How many full blocks of any of them the context can hold, in clusters of 1, 2, 4 and 8.
  int resident_blocks[ALLSUM_CLUSTER_SIZES];
} allsum_kernels;

// Loads all that `ranks` can use: a lazy load could wait behind a kernel that waits for this rank.
// The code stays loaded for the life of the context, and all its communicators share it.
// Clears the device's `is_sm90` if the code was compiled for an older GPU.
allsum_status allsum_kernels_load(allsum_kernels *kernels, allsum_device *device, int ranks);

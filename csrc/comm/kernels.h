// The embedded kernels, loaded into one context.
#ifndef ALLSUM_COMM_KERNELS_H
#define ALLSUM_COMM_KERNELS_H

#include <stdbool.h>

#include "csrc/ipc/device.h"
#include "csrc/kernels/variants.h"

typedef enum {
  ALLSUM_EXCHANGE_push_one_shot,
  ALLSUM_EXCHANGE_push_two_shot,
  ALLSUM_EXCHANGE_pull_one_shot,
  ALLSUM_EXCHANGE_pull_two_shot,
  ALLSUM_EXCHANGE_push_parts,
  ALLSUM_EXCHANGE_pull_parts,
  ALLSUM_EXCHANGES,
} allsum_exchange;

typedef struct {
  allsum_exchange exchange;
  const char *name;
  int ranks;
  int depth;
} allsum_variant;

// clang-format off
#define ALLSUM_ALL_VARIANTS(X)                                                 \
  ALLSUM_PUSH_ONE_SHOT_VARIANTS(X, X, X) ALLSUM_PUSH_TWO_SHOT_VARIANTS(X, X, X) \
  ALLSUM_PULL_ONE_SHOT_VARIANTS(X, X, X) ALLSUM_PULL_TWO_SHOT_VARIANTS(X, X, X) \
  ALLSUM_PUSH_PARTS_VARIANTS(X, X, X) ALLSUM_PULL_PARTS_VARIANTS(X, X, X)
// clang-format on

#define ALLSUM_VARIANT_INDEX(exchange, ranks, depth) ALLSUM_VARIANT_##exchange##_##ranks##_##depth,
enum { ALLSUM_ALL_VARIANTS(ALLSUM_VARIANT_INDEX) ALLSUM_VARIANTS };

extern const allsum_variant allsum_variants[ALLSUM_VARIANTS];

// Sets a bit, by exchange, for each variant that a communicator of this size uses: the wide ones,
// and those that fit it best.
void allsum_find_variants(uint64_t variants[ALLSUM_EXCHANGES], int ranks);

// For each rank, in a push's inbox. The general kernels follow those that they stand in for.
static inline uint32_t allsum_inbox_slots(int variant, int ranks) {
  int most = allsum_variants[variant].ranks;
  return (uint32_t)(most < ALLSUM_MAX_RANKS ? most : ranks);
}

enum { ALLSUM_DTYPES = ALLSUM_INT64, ALLSUM_CLUSTER_SIZES = 4 };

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

#endif  // ALLSUM_COMM_KERNELS_H

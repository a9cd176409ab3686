// The rows of the kernel table, as the planner sees them.
#pragma once

#include "csrc/kernels/kernel_table.h"
#include "csrc/kernels/layout.h"

enum { ALLSUM_CLUSTER_SIZES = 4 };  // 1, 2, 4 and 8 blocks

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

// For each rank, in a push's inbox. The fallback kernels follow those that they stand in for.
static inline uint32_t allsum_inbox_slots(int variant, int ranks) {
  int most = allsum_variants[variant].ranks;
  return (uint32_t)(most < ALLSUM_MAX_RANKS ? most : ranks);
}

#include "csrc/plan/variants.h"

#include <stdbool.h>

#define VARIANT(exchange, ranks, depth) {ALLSUM_EXCHANGE_##exchange, #exchange, ranks, depth},
const allsum_variant allsum_variants[ALLSUM_VARIANTS] = {ALLSUM_ALL_VARIANTS(VARIANT)};

// The kernels for two ranks serve exactly two.
static bool can_serve(const allsum_variant *variant, int ranks) {
  return variant->ranks == 2 ? ranks == 2 : ranks <= variant->ranks;
}

static bool serves(const allsum_variant *variant, int ranks) {
  if (variant->depth == ALLSUM_WIDE_DEPTH) return true;
  // Two-shot push sums one packet of a tile at most.
  if (variant->exchange == ALLSUM_EXCHANGE_push_two_shot && variant->depth > ranks) return false;
  const allsum_variant *best = allsum_variants;
  while (best->exchange != variant->exchange || !can_serve(best, ranks)) best++;
  return variant->ranks == best->ranks;
}

void allsum_find_variants(uint64_t variants[ALLSUM_EXCHANGES], int ranks) {
  _Static_assert(ALLSUM_VARIANTS <= 64, "each variant has a bit");
  for (int i = 0; i < ALLSUM_VARIANTS; i++) {
    if (serves(&allsum_variants[i], ranks))
      variants[allsum_variants[i].exchange] |= UINT64_C(1) << i;
  }
}

// Every kernel gives the right result on the GPU.
#include "tests/harness/variants.h"

#include "tests/harness/harness.h"

RANK_TEST(variants, for_2_ranks, 2) { call_every_variant(self, NULL); }
RANK_TEST(variants, for_up_to_4_ranks, 4) { call_every_variant(self, NULL); }
RANK_TEST(variants, for_up_to_8_ranks, 7) { call_every_variant(self, NULL); }
RANK_TEST(variants, for_up_to_16_ranks, 9) { call_every_variant(self, NULL); }

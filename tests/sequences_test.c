// Seeded random sequences of calls.
#include "tests/harness/harness.h"
#include "tests/soak/soak.h"

static void run_sequences(rig_rank *self) {
  allsum_comm *comm = test_comm(self);
  for (uint64_t seed = 0; seed < scaled(1, 4); seed++) {
    CHECK(soak(self, comm,
               (soak_options){.seed = 100 * (uint64_t)self->size + seed,
                              .calls = scaled(50000, 30),
                              .kinds = scaled(100, 10),
                              .most_bytes = scaled(512 << 10, 16 << 10)}));
  }
  CHECK_OK(allsum_comm_destroy(comm));
}

TEST(sequences, are_exact_on_2_ranks) { on_ranks(2, run_sequences); }
TEST(sequences, are_exact_on_3_ranks) { on_ranks(3, run_sequences); }
TEST(sequences, are_exact_on_8_ranks) { on_ranks(8, run_sequences); }

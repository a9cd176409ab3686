// Short, seeded soaks.
#include "tests/harness/harness.h"
#include "tests/soak/soak.h"

static void run_sequences(job_rank *self) {
  soak(self, (soak_options){.seed = 100 * (uint64_t)self->size,
                            .calls = scaled(50000, 600 / (size_t)self->size),
                            .round_calls = scaled(20000, 20),
                            .cases = scaled(100, 10),
                            .most_bytes = scaled(512 << 10, 16 << 10),
                            .most_comms = 8,
                            .config = test_config()});
}

static void soak_on(int ranks, soak_machine machine) {
  soak_use_machine(machine);
  on_ranks(ranks, run_sequences);
  soak_use_machine(SOAK_SMALL_GPUS);
}

TEST(sequences, are_exact_on_2_ranks) { soak_on(2, SOAK_LARGER_GPUS); }
TEST(sequences, are_exact_on_3_ranks) { soak_on(3, SOAK_SMALL_GPUS); }
TEST(sequences, are_exact_on_8_ranks) { soak_on(8, SOAK_ONE_SHARED_GPU); }

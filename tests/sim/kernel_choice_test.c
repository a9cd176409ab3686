// Each call takes the most specialised kernel that can serve it, and every compiled kernel is used.
// All kinds of kernel give the same bits, so only the simulator's launch counts can tell.
#include "sim/sim.h"
#include "tests/harness/harness.h"
#include "tests/harness/variants.h"

enum { MOST_KERNELS = 1024 };

typedef struct {
  uint64_t of[MOST_KERNELS];
} launch_counts;

static launch_counts count_launches(void) {
  launch_counts counts = {0};
  CHECK(sim_kernel_count() <= MOST_KERNELS);
  for (int i = 0; i < sim_kernel_count(); i++) counts.of[i] = sim_kernel_at(i).launches;
  return counts;
}

// The counts cover all ranks, so the barriers keep every rank from launching while they are read.
static void check_launches(job_rank *self, const char *expected) {
  static launch_counts before;
  job_barrier(self);
  launch_counts now = count_launches();
  uint64_t launches = 0;
  for (int i = 0; expected && i < sim_kernel_count(); i++) {
    if (now.of[i] == before.of[i]) continue;
    const char *name = sim_kernel_at(i).name;
    CHECKF(!strcmp(name, expected), "%s ran in place of %s", name, expected);
    launches += now.of[i] - before.of[i];
  }
  CHECKF(!expected || launches >= (uint64_t)self->size, "%s did not run on every rank", expected);
  before = now;
  job_barrier(self);
}

static void call_and_observe(job_rank *self) { call_every_variant(self, check_launches); }

// The first communicator takes half the SMs, so the second waits behind a gate.
static void call_behind_a_gate(job_rank *self) {
  allsum_comm *first = test_comm_with(self, (test_settings){.max_blocks = 4});
  allsum_comm *second = test_comm_with(self, (test_settings){.max_blocks = 4});
  check_trial(self, second, (trial_spec){ALLSUM_BFLOAT16, .tokens = 4, .hidden = 1024});
  CHECK_OK(allsum_comm_destroy(second));
  CHECK_OK(allsum_comm_destroy(first));
}

// This is one test because the suite's shards are separate processes, with separate counts.
TEST(kernel_choice, is_the_most_specialised_and_reaches_every_kernel) {
  launch_counts before = count_launches();
  on_ranks(2, call_and_observe);
  on_ranks(4, call_and_observe);
  on_ranks(5, call_and_observe);
  on_ranks(9, call_and_observe);
  on_ranks(2, call_behind_a_gate);
  for (int i = 0; i < sim_kernel_count(); i++) {
    sim_kernel_info kernel = sim_kernel_at(i);
    bool is_of_library = !strncmp(kernel.name, "allsum_", strlen("allsum_"));
    CHECKF(!is_of_library || kernel.launches > before.of[i], "%s never ran", kernel.name);
  }
}

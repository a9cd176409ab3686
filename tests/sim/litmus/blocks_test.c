#include "tests/sim/litmus/litmus.h"

LITMUS_TEST(blocks, shuffles_and_votes, .ranks = 1) {
  launch(self, "shuffle_and_vote", WORDS, args);
  CHECK(expect_ones(self, args, WORDS) == 0);
}

static int swap_warps(job_rank *self, litmus_args args) {
  launch(self, "swap_warps", WORDS, args);
  return expect_ones(self, args, WORDS);
}

TEST(blocks, shared_memory_needs_a_barrier) { check_needs(NO_BARRIER, swap_warps); }

static int share_in_cluster(job_rank *self, litmus_args args, unsigned blocks) {
  CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                               .value.clusterDim = {blocks, 1, 1}};
  CUlaunchConfig config = {blocks, 1, 1, 1, 1, 1, 0, self->stream, &cluster, 1};
  CU_CHECK(LaunchKernelEx, &config, kernel("share_in_cluster"), (void *[]){&args}, NULL);
  return expect_ones(self, args, (int)blocks);
}

static int eight_blocks(job_rank *self, litmus_args args) {
  return share_in_cluster(self, args, 8);
}
static int one_block(job_rank *self, litmus_args args) { return share_in_cluster(self, args, 1); }

TEST(clusters, blocks_share_values) {
  CHECK(!can_give(WRONG_VALUE, (experiment){eight_blocks, .ranks = 1}));
}

TEST(clusters, an_mbarrier_must_be_published) {
  check_reported(SIM_FAULT, "before it is initialised",
                 (experiment){eight_blocks, 1, .omitted = NO_BARRIER});
}

TEST(clusters, a_block_must_outlive_the_stores_to_it) {
  check_reported(SIM_FAULT, "exit", (experiment){eight_blocks, 1, .omitted = NO_WAIT});
}

TEST(clusters, one_block_cannot_store_asynchronously) {
  check_reported(SIM_FAULT, "one-block cluster", (experiment){one_block, .ranks = 1});
}

TEST(clusters, sm_80_has_none) {
  check_reported(SIM_FAULT, "asks sm_80 for clusters",
                 (experiment){eight_blocks, 1, .machine.compute_capability = 80});
}

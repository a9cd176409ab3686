// What PTX allows must happen under some seed, and what it forbids under none.
#include "tests/sim/litmus/litmus.h"

static int exchange(job_rank *self, litmus_args args, const char *sender, const char *reader,
                    int threads) {
  launch(self, self->rank == 0 ? sender : reader, (unsigned)threads, args);
  return expect_ones(self, args, self->rank == 0 ? 0 : threads);
}

static int pass_message(job_rank *self, litmus_args args) {
  return exchange(self, args, "send_message", "read_message", WORDS);
}

static bool message_can_be_stale(mistake omitted) {
  return can_give(WRONG_VALUE, (experiment){pass_message, 2, .omitted = omitted});
}

TEST(order, release_and_acquire_pass_a_message) { CHECK(!message_can_be_stale(NO_MISTAKE)); }
TEST(order, a_message_needs_the_release) { CHECK(message_can_be_stale(NO_RELEASE)); }
TEST(order, a_message_needs_the_acquire) { CHECK(message_can_be_stale(NO_ACQUIRE)); }
TEST(order, a_release_needs_a_barrier_to_cover_a_block) { CHECK(message_can_be_stale(NO_BARRIER)); }

static int pass_packets(job_rank *self, litmus_args args) {
  return exchange(self, args, "send_packets", "watch_pairs", WORDS / 4);
}

TEST(order, packets_tear) { CHECK(can_give(WRONG_VALUE, (experiment){pass_packets, .ranks = 2})); }

LITMUS_TEST(order, long_words_do_not_tear, .ranks = 2) {
  CHECK(exchange(self, args, "send_halves", "watch_pairs", WORDS / 4) == 0);
}

static int pass_two_words(job_rank *self, litmus_args args) {
  int result = 0;
  for (int round = 0; round < 20; round++) {
    gpu_upload(args.mine, &(mailbox){0}, sizeof(mailbox), self->stream);
    job_barrier(self);
    result |= exchange(self, args, "send_in_order", "read_in_order", 1);
    job_barrier(self);
  }
  return result;
}

TEST(order, relaxed_stores_overtake) {
  CHECK(can_give(WRONG_VALUE, (experiment){pass_two_words, .ranks = 2}));
}

LITMUS_TEST(order, a_thread_sees_its_own_stores, .ranks = 1) {
  launch(self, "read_own_stores", WORDS, args);
  CHECK(expect_ones(self, args, WORDS) == 0);
}

static int send_then_barrier(job_rank *self, litmus_args args) {
  launch(self, "send_packets", WORDS / 4, args);
  CU_CHECK(StreamSynchronize, self->stream);
  job_barrier(self);
  launch(self, "consume", WORDS, args);
  sim_traffic traffic = sim_link_traffic(self->rank, 1 - self->rank);
  CHECK(traffic.written == WORDS * sizeof(uint32_t) && traffic.read == 0);
  return expect_ones(self, args, WORDS);
}

TEST(order, a_complete_kernel_has_committed_its_stores) {
  CHECK(!can_give(WRONG_VALUE, (experiment){send_then_barrier, .ranks = 2}));
}

TEST(order, a_broken_link_loses_writes) {
  CHECK(outcome((experiment){send_then_barrier, 2, .machine.lost_writes = {0, 1}}) == WRONG_VALUE);
}

static int overlap(job_rank *self, litmus_args args, bool pdl) {
  CUfunction consume = kernel("consume");
  launch(self, "produce_late", WORDS, args);
  gpu_launch(consume, 1, WORDS, &args, pdl, self->stream);
  return expect_ones(self, args, WORDS);
}

static int with_pdl(job_rank *self, litmus_args args) { return overlap(self, args, true); }
static int without_pdl(job_rank *self, litmus_args args) { return overlap(self, args, false); }

TEST(pdl, the_wait_orders) { CHECK(!can_give(WRONG_VALUE, (experiment){with_pdl, .ranks = 1})); }

TEST(pdl, a_load_before_the_wait_is_stale) {
  CHECK(outcome((experiment){with_pdl, 1, .omitted = NO_WAIT}) == WRONG_VALUE);
}

TEST(pdl, a_plain_launch_needs_no_wait) {
  CHECK(!can_give(WRONG_VALUE, (experiment){without_pdl, 1, .omitted = NO_WAIT}));
}

TEST(pdl, sm_80_has_none) {
  check_reported(SIM_FAULT, "asks sm_80 for programmatic",
                 (experiment){with_pdl, 1, .machine.compute_capability = 80});
}

static int with_pdl_in_old_code(job_rank *self, litmus_args args) {
  int version = 0;
  CU_CHECK(FuncGetAttribute, &version, CU_FUNC_ATTRIBUTE_PTX_VERSION, kernel("consume"));
  CHECK(version == 80);
  return with_pdl(self, args);
}

TEST(pdl, nor_has_code_for_sm_80_on_a_later_card) {
  check_reported(SIM_FAULT, "launches code for sm_80 with PDL",
                 (experiment){with_pdl_in_old_code, 1, .machine.compiled_for = 80});
}

// Time, deadlocks, death and replay.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/litmus/litmus.h"

static int time_out(job_rank *self, litmus_args args) {
  double start = job_seconds();
  if (self->rank == 0) launch(self, "wait_ten_minutes", WORDS, args);
  CU_CHECK(StreamSynchronize, self->stream);
  job_barrier(self);
  double waited = job_seconds() - start;
  CHECKF(waited > 600 && waited < 700, "waited %g s", waited);
  return 0;
}

TEST(schedule, ten_minutes_pass_at_once) {
  double start = job_seconds();
  CHECK(outcome((experiment){time_out, .ranks = 2}) == 0);
  CHECK(job_seconds() - start < 20);
}

static mailbox on_host;

static void *raise_flag_late(void *unused) {
  job_sleep(100);
  __atomic_store_n(&on_host.flag, 1, __ATOMIC_RELAXED);
  return unused;
}

LITMUS_TEST(schedule, a_host_store_ends_a_long_wait_promptly, .ranks = 1) {
  CU_CHECK(MemHostRegister, &on_host, sizeof on_host, 0);
  args.theirs = &on_host;
  launch(self, "wait_ten_minutes", 1, args);
  double start = job_seconds();
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, raise_flag_late, NULL) == 0);
  CU_CHECK(StreamSynchronize, self->stream);
  CHECK(pthread_join(thread, NULL) == 0);
  double waited = job_seconds() - start;
  CHECK(waited > 100 && waited < 100.01);
}

static int wait_for_nobody(job_rank *self, litmus_args args) {
  launch(self, "read_message", WORDS, args);
  return expect_ones(self, args, 0);
}

TEST(schedule, a_deadlock_says_who_waits_for_what) {
  CHECK(outcome((experiment){wait_for_nobody, .ranks = 2}) == JOB_KILLED);
  CHECK(strstr(sim_report(), "the deadline has passed"));
  CHECK(strstr(sim_report(), "process 1: a host thread waits in cuStreamSynchronize"));
  CHECK(strstr(sim_report(), "process 1: read_message on GPU 1"));
  CHECK(strstr(sim_report(), "polls byte 512 of an allocation of process 1"));
  CHECK(strstr(sim_report(), "thread (1, 0) and 62 more: waits for barrier 0"));
}

REPORT_TEST(schedule, a_deadlock_with_no_poll_needs_no_deadline, 1, JOB_KILLED, "nothing can run") {
  launch(self, "split_at_barriers", WORDS, args);
  return expect_ones(self, args, 0);
}

static int grid_barrier(job_rank *self, litmus_args args) {
  gpu_launch(kernel("grid_barrier"), WORDS, 1, &args, false, self->stream);
  return expect_ones(self, args, 0);
}

TEST(schedule, blocks_beyond_the_limit_do_not_start) {
  CHECK(outcome((experiment){grid_barrier, 1, .machine.resident_blocks = WORDS}) == 0);
  check_reported(JOB_KILLED, "has started 63 of 64 blocks",
                 (experiment){grid_barrier, 1, .machine.resident_blocks = WORDS - 1});
  check_reported(JOB_KILLED, "has started 32 of 64 blocks",
                 (experiment){grid_barrier, 1, .machine.sms = 1});
}

enum { SURVIVED = 3 };  // unlike 0, it is not hidden by the other rank's JOB_KILLED

static int die_on_the_gpu(job_rank *self, litmus_args args) {
  if (self->rank == 1) {
    launch(self, "read_message", 1, args);
    job_sleep(1);
    job_exit(JOB_KILLED);
  }
  job_sleep(0.5);
  launch(self, "count", 1, args);
  CHECK(expect_ones(self, args, 1) == 0);
  gpu_free(args.mine);
  return SURVIVED;
}

TEST(schedule, a_dead_process_gives_up_its_sms_and_imports) {
  sim_machine one_block = {.gpus = 1, .resident_blocks = 1};
  CHECK(outcome((experiment){die_on_the_gpu, 2, .machine = one_block}) == SURVIVED);
}

static int count_slowly(job_rank *self, litmus_args args) {
  double start = job_seconds();
  for (int i = 0; i < 20; i++) {
    launch(self, "count", 1, args);
    CU_CHECK(StreamSynchronize, self->stream);
  }
  CHECK((job_seconds() - start > 1) == (self->rank == 1));
  return 0;
}

TEST(schedule, only_the_stalled_rank_is_slow) {
  CHECK(outcome((experiment){count_slowly, 2, .machine.stall = {1, 1}}) == 0);
}

// Returns a digest of the time and of the order in which the blocks arrived.
static int leave_fingerprint(job_rank *self, litmus_args args) {
  grid_barrier(self, args);
  mailbox turns = read_mailbox(self, args);
  uint32_t digest = (uint32_t)(job_max(self, job_seconds()) * 1e9);
  for (int i = 0; i < WORDS; i++) digest = digest * 31 + turns.seen[i];
  return (int)(2 + digest % 13);
}

static uint64_t fingerprint(uint64_t seed) {
  int digest = outcome((experiment){leave_fingerprint, 2, .machine.seed = seed});
  return sim_link_traffic(0, 0).read << 32 | sim_link_traffic(1, 1).read << 8 | (uint64_t)digest;
}

TEST(schedule, a_seed_replays_its_run) {
  for (uint64_t seed = 1; seed <= 10; seed++) {
    uint64_t first = fingerprint(seed);
    CHECK(fingerprint(seed + 100) != first);
    CHECK(fingerprint(seed) == first);
  }
}

TEST(schedule, the_environment_overrides_the_seed) {
  uint64_t expected = fingerprint(7);
  setenv("ALLSUM_SIM_SEED", "7", 1);
  uint64_t actual = fingerprint(8);
  unsetenv("ALLSUM_SIM_SEED");
  CHECK(sim_seed() == 7 && actual == expected);
}

#ifdef __SANITIZE_THREAD__
static void *count_unguarded(void *counter) {
  job_sleep(1e-3);
  ++*(volatile int *)counter;
  job_sleep(1e-3);
  return NULL;
}

static int race(job_rank *self, litmus_args args) {
  (void)self, (void)args;
  static int counter;
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, count_unguarded, &counter) == 0);
  count_unguarded(&counter);
  return pthread_join(thread, NULL);
}

TEST(schedule, the_scheduler_hides_no_race) {
  enum { TSAN_FOUND_A_RACE = 66 };
  CHECK(outcome((experiment){race, .ranks = 1}) == TSAN_FOUND_A_RACE);
}
#endif

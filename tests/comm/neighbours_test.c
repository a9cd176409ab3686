// Kernels that wait leave room for each other, under the default settings.
#include "tests/harness/harness.h"
#include "tests/harness/kernels.h"

enum { MOST_COMMS = 8 };

// A stream each. Every rank holds back other streams, so it starts the calls in another order.
static void run_at_once(job_rank *self, int count, trial_spec spec) {
  allsum_config config = test_config();
  config.max_blocks = 0;
  allsum_comm *comms[MOST_COMMS];
  CUstream streams[MOST_COMMS];
  trial *trials[MOST_COMMS];
  CUfunction late_copy = gpu_kernel(test_image, "late_copy");
  for (int i = 0; i < count; i++, spec.seed++) {
    comms[i] = job_new_comm(self, &config);
    streams[i] = gpu_new_stream();
    trials[i] = trial_new(comms[i], streams[i], spec);
  }
  for (int on_time = 1; on_time < count; on_time += 3) {
    job_barrier(self);
    for (int i = 0; i < count; i++) {
      bool is_late = (i < on_time) == (self->rank % 2 == 0);
      gpu_launch(late_copy, 1, 32, &(test_kernel_args){.delay_ns = is_late ? 20000000 : 0}, false,
                 streams[i]);
      for (int call = 0; call < 2; call++) CHECK_OK(trial_call(trials[i], streams[i]));
    }
    for (int i = 0; i < count; i++) check_result(trials[i], streams[i]);
  }
  for (int i = 0; i < count; i++) trial_free(trials[i]);
  for (int i = 0; i < count; i++) CHECK_OK(allsum_comm_destroy(comms[i]));
}

static void run_eight(job_rank *self) {
  run_at_once(self, MOST_COMMS,
              (trial_spec){.dtype = ALLSUM_BFLOAT16, .tokens = scaled(128, 8), .hidden = 4096});
}

static void run_two_with_early_trigger(job_rank *self) {
  trial_spec spec = {.dtype = ALLSUM_BFLOAT16,
                     .fusion = LLAMA,
                     .pdl = ALLSUM_PDL | ALLSUM_PDL_EARLY_TRIGGER,
                     .hidden = 4096};
  spec.tokens = scaled(180, 8);
  run_at_once(self, 2, spec);
  spec.tokens = scaled(64, 2);
  run_at_once(self, 2, spec);
}

TEST(neighbours, eight_communicators_run_at_once_on_2_ranks) {
  on_ranks_with_many_queues(2, run_eight);
}
TEST(neighbours, eight_communicators_run_at_once_on_4_ranks) {
  on_ranks_with_many_queues(4, run_eight);
}

TEST(neighbours, two_communicators_may_ask_for_the_early_trigger) {
  on_ranks_with_many_queues(2, run_two_with_early_trigger);
}

RANK_TEST(neighbours, a_timeout_says_if_the_late_rank_had_enqueued_the_call, 2) {
  CUfunction late_copy = gpu_kernel(test_image, "late_copy");
  for (int enqueues = 0; enqueues < 2; enqueues++) {
    allsum_comm *comm = test_comm_with(self, (test_settings){.timeout_ms = 100});
    if (self->rank == 1 && enqueues) {
      gpu_launch(late_copy, 1, 32, &(test_kernel_args){.delay_ns = 400000000}, false, self->stream);
      CHECK_OK(allsum_barrier(comm, self->stream));
    }
    job_barrier(self);
    if (self->rank == 0) CHECK_OK(allsum_barrier(comm, self->stream));
    CU_CHECK(StreamSynchronize, self->stream);
    job_barrier(self);
    CHECK_ERROR(allsum_comm_destroy(comm), ALLSUM_ERROR_TIMEOUT, "waiting for rank 1");
    CHECK((strstr(allsum_last_error(), "no room on the GPU") != NULL) == enqueues);
  }
}

// Rank 0's launches alone are more than a stream's queue holds, and all wait for rank 1.
static void call_all_ranks_from_one_thread(size_t launches) {
  enum { SIZE = 2 };
  int devices[SIZE] = {0, 1 % gpu_count()};
  allsum_comm *comms[SIZE];
  CUstream streams[SIZE];
  trial *trials[SIZE];
  allsum_config config = test_config();
  config.transport = ALLSUM_TRANSPORT_HOST;
  config.workspace_bytes = 256 << 10;
  config.max_blocks = 1;
  CHECK_OK(allsum_comm_init_all(comms, SIZE, devices, &config));
  trial_spec spec = {.dtype = ALLSUM_FLOAT32,
                     .algorithm = ALLSUM_ONE_SHOT,
                     .mode = PUSH,
                     .tokens = launches,
                     .hidden = 3584};
  for (int rank = 0; rank < SIZE; rank++) {
    gpu_use(devices[rank]);
    streams[rank] = gpu_new_stream();
    trials[rank] = trial_new(comms[rank], streams[rank], spec);
  }
  allsum_plan plan = ALLSUM_PLAN_INIT;
  CHECK_OK(allsum_plan_all_reduce(comms[0], &trials[0]->args, NULL, &plan));
  CHECKF(plan.launches >= launches, "only %zu launches", plan.launches);
  for (size_t i = 0; i < scaled(3, 1) * SIZE; i++) {
    CHECK_OK(trial_call(trials[i % SIZE], streams[i % SIZE]));
  }
  for (int rank = 0; rank < SIZE; rank++) check_result(trials[rank], streams[rank]);
  for (int rank = 0; rank < SIZE; rank++) {
    gpu_use(devices[rank]);
    trial_free(trials[rank]);
    CHECK_OK(allsum_comm_destroy(comms[rank]));
  }
}

RANK_TEST(neighbours, one_thread_may_make_a_call_of_very_many_launches, 1) {
  (void)self;
  call_all_ranks_from_one_thread(1155);
  if (!job_is_simulated()) call_all_ranks_from_one_thread(6000);
}

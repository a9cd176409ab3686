// What only the simulator can present: links that are missing or broken, other GPUs, and a driver
// that fails or stalls at any call.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "csrc/ipc/deferred_free.h"
#include "tests/sim/machine.h"

static const trial_spec usual = {
    .dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .tokens = 3, .hidden = 2880};

static allsum_status try_init(job_rank *self, allsum_comm **comm) {
  allsum_config config = test_config();
  config.workspace_bytes = 1 << 20;
  config.device = self->device;
  return allsum_comm_init(comm, self->rank, self->size, job_all_gather, self, &config);
}

static sim_resources resources_at_rest(job_rank *self) {
  job_barrier(self);
  allsum_run_deferred_frees();
  return sim_live_resources();
}

static const char *broken_pair;

// A caller who insists on peer memory gets an error, and any other gets host memory.
static void init_with_broken_pair(job_rank *self) {
  allsum_config config = test_config();
  config.transport = ALLSUM_TRANSPORT_PEER;
  allsum_comm *comm = NULL;
  CHECK_ERROR(allsum_comm_init(&comm, self->rank, self->size, job_all_gather, self, &config),
              ALLSUM_ERROR_UNSUPPORTED, broken_pair);
  sim_resources before = resources_at_rest(self);
  comm = test_comm(self);
  allsum_info info = info_of(comm);
  CHECK(info.transport == ALLSUM_TRANSPORT_HOST && strstr(info.why_on_host, broken_pair));
  check_every_method(self, comm, usual);
  CHECK_OK(allsum_comm_destroy(comm));
  sim_resources after = resources_at_rest(self);
  CHECK(memcmp(&before, &after, sizeof before) == 0);
}

TEST(links, that_lose_writes_are_named_and_avoided) {
  broken_pair = "stores from rank 3 do not reach rank 2";
  on_machine((sim_machine){.lost_writes = {3, 2}}, 4, init_with_broken_pair);
}

TEST(links, that_are_missing_are_named_and_avoided) {
  broken_pair = "no peer access to that of rank 1";
  on_machine((sim_machine){.no_peer_access = true}, 2, init_with_broken_pair);
}

static void expect_serving(job_rank *self, allsum_config config, uint64_t bytes, const char *why) {
  allsum_comm *comm = job_new_comm(self, &config);
  allsum_info info = info_of(comm);
  CHECK(info.serve_up_to == bytes && strcmp(info.why_up_to, why) == 0);
  CHECK_OK(allsum_comm_destroy(comm));
}

static void advise_sizes(job_rank *self) {
  allsum_config config = test_config();
  expect_serving(self, config, 2 << 20, "multicast");
  config.transport = ALLSUM_TRANSPORT_HOST;
  expect_serving(self, config, 256 << 10, "no peer memory");
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/profile%d", test_folder(), self->rank);
  write_file(path, "allsum-profile 1\n2 serve max\n");
  config.profile = path;
  expect_serving(self, config, UINT64_MAX, "a tuning profile");
  setenv("ALLSUM_SERVE_UP_TO", "0", 1);
  expect_serving(self, config, 0, "ALLSUM_SERVE_UP_TO");
}

TEST(links, with_multicast_on_any_rank_lower_the_size_to_serve) {
  on_machine((sim_machine){.multicast_gpus = 1U << 1}, 2, advise_sizes);
}

static void sum_every_way(job_rank *self) {
  allsum_comm *comm = test_comm(self);
  trial_spec spec = usual;
  spec.pdl = ALLSUM_PDL | ALLSUM_PDL_EARLY_TRIGGER;
  check_every_method(self, comm, spec);
  spec.tokens = 20;
  spec.fusion = PLAIN;
  check_every_method(self, comm, spec);
  check_trial(
      self, comm,
      (trial_spec){.dtype = ALLSUM_FLOAT32, .fusion = PRE_POST, .tokens = 2, .hidden = 16384});
  CHECK_OK(allsum_comm_destroy(comm));
}

TEST(machines, ampere_has_no_clusters_and_no_pdl) {
  on_machine((sim_machine){.compute_capability = 80}, 3, sum_every_way);
}

TEST(machines, ranks_share_one_gpu) { on_machine((sim_machine){.gpus = 1}, 4, sum_every_way); }
TEST(machines, ranks_share_two_gpus) { on_machine((sim_machine){.gpus = 2}, 3, sum_every_way); }

TEST(machines, gpus_differ_in_size) {
  on_machine((sim_machine){.sms_of_gpu = {8, 16, 3}}, 3, sum_every_way);
}

TEST(machines, another_kernel_takes_half_the_gpu) {
  on_machine((sim_machine){.resident_blocks = 16}, 2, sum_every_way);
}

TEST(machines, one_rank_keeps_stalling) {
  on_machine((sim_machine){.stall = {1, 0.01}}, 3, sum_every_way);
}

static const char *expected_refusal;

static int init_alone(int index, void *unused) {
  (void)index, (void)unused;
  test_on_rank(job_fail);
  allsum_comm *comm = NULL;
  CHECK_ERROR(allsum_comm_init_all(&comm, 1, NULL, NULL), ALLSUM_ERROR_UNSUPPORTED,
              expected_refusal);
  return 0;
}

static void check_unsupported(sim_machine machine, const char *words) {
  int result = -1;
  expected_refusal = words;
  sim_use(&machine);
  job_run_processes(1, init_alone, NULL, 60, &result);
  sim_use(NULL);
  CHECK(result == 0);
}

TEST(machines, that_cannot_run_it_get_a_clear_error) {
  check_unsupported((sim_machine){.driver_version = SIM_NONE}, "no NVIDIA driver");
  check_unsupported((sim_machine){.driver_version = 11080}, "NVIDIA driver");
  check_unsupported((sim_machine){.gpus = SIM_NONE}, "no GPU is visible");
  check_unsupported((sim_machine){.compute_capability = 75}, "needs 8.0 or later");
}

// A process's first init also loads the libraries, which a failure leaves for the next.
static int count_init_calls(job_rank *self) {
  allsum_comm *comm = NULL;
  sim_fail_call("cuLibraryLoadData", 3);
  CHECK_ERROR(try_init(self, &comm), ALLSUM_ERROR_CUDA, "cuLibraryLoadData");
  CHECK_OK(try_init(self, &comm));
  CHECK_OK(allsum_comm_destroy(comm));
  resources_at_rest(self);
  int before = sim_driver_calls();
  CHECK_OK(try_init(self, &comm));
  int calls = sim_driver_calls() - before;
  CHECK_OK(allsum_comm_destroy(comm));
  return calls;
}

RANK_TEST(driver, a_failure_at_any_call_of_init_fails_all_ranks_and_leaks_nothing, 2) {
  int calls = count_init_calls(self);
  int failures = 0;
  for (int nth = 1; nth <= calls; nth++) {
    sim_resources before = resources_at_rest(self);
    allsum_comm *comm = NULL;
    if (self->rank == nth % 2) sim_fail_call(NULL, nth);
    allsum_status status = try_init(self, &comm);
    sim_fail_call(NULL, 0);
    CHECKF(job_max(self, status) == -job_max(self, -(double)status), "call %d split the ranks",
           nth);
    CHECKF(status == ALLSUM_OK || strstr(allsum_last_error(), nth % 2 ? "rank 1: " : "rank 0: "),
           "call %d: %s", nth, allsum_last_error());
    failures += status != ALLSUM_OK;
    CHECK_OK(allsum_comm_destroy(comm));
    sim_resources after = resources_at_rest(self);
    if (status != ALLSUM_OK)
      CHECKF(memcmp(&before, &after, sizeof before) == 0, "call %d leaked", nth);
  }
  CHECK(failures == calls);
}

// The kernels load first, with no peer involved; the steps that follow are the last calls.
RANK_TEST(driver, a_stall_at_any_step_of_init_leaves_the_first_result_exact, 3) {
  int calls = count_init_calls(self);
  for (int nth = calls - 30; nth <= calls; nth++) {
    allsum_comm *comm = NULL;
    if (self->rank == nth % 3) sim_delay_call(NULL, nth, 1);
    CHECK_OK(try_init(self, &comm));
    check_trial(self, comm, with_method(usual, nth % 4));
    CHECK_OK(allsum_comm_destroy(comm));
  }
}

COMM_TEST(driver, a_failed_launch_on_one_rank_is_a_mismatch_at_the_next_call, 2) {
  trial *t = trial_new(comm, self->stream, usual);
  if (self->rank == 1) {
    sim_fail_call("cuLaunchKernelEx", 1);
    CHECK_ERROR(trial_call(t, self->stream), ALLSUM_ERROR_CUDA, "cuLaunchKernelEx");
  }
  CHECK_OK(trial_call(t, self->stream));
  trial_fetch(t, self->stream);
  CHECK_ERROR(allsum_comm_status(comm, NULL), ALLSUM_ERROR_MISMATCH, "ranks disagree");
  CHECK(trial_is_poisoned(t));
  trial_free(t);
}

COMM_TEST(driver, a_call_allocates_nothing, 2) {
  for (int method = 0; method < METHODS; method++) {
    trial *t = trial_new(comm, self->stream, with_method(usual, method));
    sim_resources before = sim_live_resources();
    CHECK_OK(trial_call(t, self->stream));
    sim_resources after = sim_live_resources();
    CHECK(memcmp(&before, &after, sizeof before) == 0);
    check_result(t, self->stream);
    trial_free(t);
  }
}

// The linker routes the library's own calls of allsum_version here.
static int version_offset;
int offset_version(void) __asm__("__wrap_allsum_version");
int offset_version(void) { return ALLSUM_VERSION + version_offset; }

RANK_TEST(driver, ranks_of_different_versions_are_named, 3) {
  allsum_comm *comm = NULL;
  version_offset = self->rank == 2;
  CHECK_ERROR(try_init(self, &comm), ALLSUM_ERROR_MISMATCH,
              "version is 200 on rank 0, but 201 on rank 2");
}

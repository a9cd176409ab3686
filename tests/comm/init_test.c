// Creating and destroying communicators.
#include <dirent.h>
#include <limits.h>
#include <stdio.h>

#include "csrc/ipc/deferred_free.h"
#include "tests/harness/harness.h"

static allsum_status init(job_rank *self, const allsum_config *config) {
  allsum_comm *comm = (allsum_comm *)self;
  allsum_status status =
      allsum_comm_init(&comm, self->rank, self->size, job_all_gather, self, config);
  CHECK((comm == NULL) == (status != ALLSUM_OK));
  CHECK_OK(allsum_comm_destroy(comm));
  return status;
}

static int refuse_to_gather(void *user, const void *mine, void *all, size_t bytes) {
  (void)user, (void)mine, (void)all, (void)bytes;
  return 7;
}

RANK_TEST(init, bad_arguments_are_named, 1) {
  allsum_comm *comm = NULL;
  CHECK_ERROR(allsum_comm_init(NULL, 0, 1, job_all_gather, self, NULL), ALLSUM_ERROR_ARGUMENT,
              "comm is NULL");
  CHECK_ERROR(allsum_comm_init(&comm, 0, 1, NULL, self, NULL), ALLSUM_ERROR_ARGUMENT,
              "all_gather is NULL");
  CHECK_ERROR(allsum_comm_init(&comm, 0, 17, job_all_gather, self, NULL), ALLSUM_ERROR_ARGUMENT,
              "size is 17, outside 1 to 16");
  CHECK_ERROR(allsum_comm_init(&comm, 2, 2, job_all_gather, self, NULL), ALLSUM_ERROR_ARGUMENT,
              "rank is 2, outside 0 to 1");
  CHECK_ERROR(allsum_comm_init(&comm, 0, 1, refuse_to_gather, NULL, NULL), ALLSUM_ERROR_SYSTEM,
              "callback returned 7");
  CHECK_ERROR(allsum_comm_init_path(&comm, 0, 1, "", NULL), ALLSUM_ERROR_ARGUMENT, "path is empty");
  CHECK_ERROR(allsum_comm_init_all(&comm, 1, (int[]){99}, NULL), ALLSUM_ERROR_ARGUMENT,
              "device is 99");
  CHECK_ERROR(allsum_bind_thread(99), ALLSUM_ERROR_ARGUMENT, "device is 99");
  CU_CHECK(CtxSetCurrent, NULL);
  CHECK_ERROR(init(self, NULL), ALLSUM_ERROR_ARGUMENT, "no CUDA context is current");
}

static char profile[PATH_MAX];

static void init_with_differing_settings(job_rank *self) {
  allsum_config config = test_config();
  config.workspace_bytes = (size_t)(1 + (self->rank == 2)) << 20;
  CHECK_ERROR(init(self, &config), ALLSUM_ERROR_MISMATCH,
              "workspace_bytes is 1048576 on rank 0, but 2097152 on rank 2");
  config.workspace_bytes = self->rank == 1 ? 5 : 1 << 20;
  CHECK_ERROR(init(self, &config), ALLSUM_ERROR_ARGUMENT, "rank 1: config->workspace_bytes is 5");
  config = test_config();
  config.profile = self->rank == 1 ? profile : NULL;
  CHECK_ERROR(init(self, &config), ALLSUM_ERROR_MISMATCH, "profile differs between ranks 0 and 1");
  config.profile = self->rank == 2 ? "/no/such/profile" : profile;
  CHECK_ERROR(init(self, &config), ALLSUM_ERROR_ARGUMENT,
              "rank 2: profile /no/such/profile: cannot be opened");

  config.profile = profile;
  allsum_comm *comm = job_new_comm(self, &config);
  check_trial(self, comm, small_call);
  allsum_info info = info_of(comm);
  CHECK(info.two_shot.copy_engine == 1 && strcmp(info.tuning, "a tuning profile") == 0);
  CHECK_OK(allsum_comm_destroy(comm));
}

TEST(init, ranks_must_agree_on_settings_and_profile) {
  (void)snprintf(profile, sizeof profile, "%s/profile", test_folder());
  write_file(profile, "allsum-profile 1\n3 rmsnorm two_shot copy_engine max\n");
  on_ranks(3, init_with_differing_settings);
}

// Each call is a kernel's first use, and the earlier ranks' kernels are already waiting for it.
RANK_TEST(init, one_thread_drives_all_ranks, 1) {
  enum { SIZE = 4 };
  int devices[SIZE];
  allsum_comm *comms[SIZE];
  CUstream streams[SIZE];
  trial *trials[SIZE];
  for (int rank = 0; rank < SIZE; rank++) devices[rank] = (SIZE - 1 - rank) % gpu_count();
  allsum_config config = test_config();
  CHECK_OK(allsum_comm_init_all(comms, SIZE, devices, &config));
  for (int rank = 0; rank < SIZE; rank++) {
    gpu_use(devices[rank]);
    streams[rank] = gpu_new_stream();
  }
  for (int i = 0; i < 6 * 3; i++) {
    trial_spec spec = with_method(small_call, i % 6);
    spec.seed = (uint64_t)i;
    if (i / 6 == 1)
      spec = with_method(
          (trial_spec){
              .dtype = ALLSUM_FLOAT32, .aliasing = OUTPUT_OVER_INPUT, .tokens = 9, .hidden = 999},
          i % 6);
    if (i / 6 == 2) spec.hidden = 1001;
    for (int rank = 0; rank < SIZE; rank++) {
      gpu_use(devices[rank]);
      trials[rank] = trial_new(comms[rank], streams[rank], spec);
    }
    CUcontext current = NULL;
    CU_CHECK(CtxSetCurrent, NULL);
    for (int rank = 0; rank < SIZE; rank++) CHECK_OK(trial_call(trials[rank], streams[rank]));
    CU_CHECK(CtxGetCurrent, &current);
    CHECK(current == NULL);
    for (int rank = 0; rank < SIZE; rank++) {
      gpu_use(devices[rank]);
      check_result(trials[rank], streams[rank]);
      trial_free(trials[rank]);
    }
  }
  for (int rank = 0; rank < SIZE; rank++) CHECK_OK(allsum_comm_destroy(comms[rank]));
  (void)self;
}

RANK_TEST(init, a_rank_is_not_a_device_number, 3) {
  allsum_config config = test_config();
  config.device = (self->size - 1 - self->rank) % gpu_count();
  CUcontext before = NULL;
  CUcontext after = NULL;
  CU_CHECK(CtxGetCurrent, &before);
  allsum_comm *comm = job_new_comm(self, &config);
  CU_CHECK(CtxGetCurrent, &after);
  allsum_info info = info_of(comm);
  CHECK(before == after && info.device == config.device && info.rank == self->rank);
  gpu_use(config.device);
  self->stream = gpu_new_stream();
  check_trial(self, comm, small_call);
  CHECK_OK(allsum_bind_thread(ALLSUM_CURRENT_DEVICE));
  CHECK_OK(allsum_comm_destroy(comm));
}

static int count_entries(const char *folder, const char *prefix) {
  int count = 0;
  DIR *entries = opendir(folder);
  CHECK(entries);
  for (struct dirent *entry = readdir(entries); entry; entry = readdir(entries)) {
    count += strncmp(entry->d_name, prefix, strlen(prefix)) == 0;
  }
  closedir(entries);
  return count;
}

typedef struct {
  size_t free_bytes;
  int descriptors;
} usage;

static usage usage_at_rest(job_rank *self) {
  usage now = {0};
  size_t total = 0;
  job_barrier(self);
  allsum_run_deferred_frees();
  job_barrier(self);
  CU_CHECK(MemGetInfo, &now.free_bytes, &total);
  now.descriptors = count_entries("/proc/self/fd", "");
  job_barrier(self);
  return now;
}

RANK_TEST(init, create_and_destroy_leak_nothing, 2) {
  usage first = {0};
  for (size_t cycle = 0; cycle <= scaled(200, 20); cycle++) {
    allsum_comm *comm = test_comm_with(self, (test_settings){.workspace_bytes = 4 << 20});
    check_trial(self, comm, with_method(small_call, (int)cycle % METHODS));
    if (cycle % 2 == (size_t)self->rank) job_sleep(2e-3);
    CHECK_OK(allsum_comm_destroy(comm));
    if (cycle == METHODS) first = usage_at_rest(self);
  }
  usage last = usage_at_rest(self);
  CHECKF(last.free_bytes >= first.free_bytes && last.descriptors == first.descriptors,
         "free memory went from %zu to %zu, and descriptors from %d to %d", first.free_bytes,
         last.free_bytes, first.descriptors, last.descriptors);
}

RANK_TEST(init, a_rank_may_exit_without_destroy, 2) {
  allsum_comm *comm = test_comm(self);
  check_trial(self, comm, small_call);
  if (self->rank == 1) job_exit(0);
  job_sleep(0.3);
  CHECK_OK(allsum_comm_status(comm, NULL));
  CHECK_OK(allsum_comm_destroy(comm));
}

RANK_TEST(init, the_default_workspace_takes_128_mib, 1) {
  CHECK_OK(init(self, NULL));  // the driver keeps some memory from its first use
  size_t before = usage_at_rest(self).free_bytes;
  allsum_config config = ALLSUM_CONFIG_INIT;
  config.workspace_bytes = 2 << 20;
  allsum_comm *comm = job_new_comm(self, &config);
  size_t besides_workspace = before - usage_at_rest(self).free_bytes - config.workspace_bytes;
  CHECK_OK(allsum_comm_destroy(comm));
  comm = job_new_comm(self, NULL);
  size_t taken = before - usage_at_rest(self).free_bytes;
  CHECKF(taken - besides_workspace == 128 << 20, "%zu bytes, %zu of them code", taken,
         besides_workspace);
  CHECK_OK(allsum_comm_destroy(comm));
}

#include "support/launcher/ranks.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "csrc/base/arithmetic.h"
#include "support/launcher/backend.h"

enum { MESSAGE_BYTES = 4096 };

struct job_shared {
  int size;
  job_rank_main main;
  void *arg;
  atomic_bool failed;
  atomic_long arrivals;
  char messages[ALLSUM_MAX_RANKS][MESSAGE_BYTES];
};

static int count_gpus(int index, void *arg) {
  (void)index, (void)arg;
  return gpu_count();
}

int job_count_gpus(void) {
  int count = 0;
  job_run_processes(1, count_gpus, NULL, 120, &count);
  return count > 0 ? count : 0;
}

static int run_rank(int index, void *arg) {
  struct job_shared *shared = arg;
  job_has_failed = &shared->failed;
  int gpus = gpu_count();
  if (gpus == 0) {
    (void)fprintf(stderr, "rank %d found no GPU\n", index);
    return EXIT_FAILURE;
  }
  job_rank self = {.rank = index, .size = shared->size, .device = index % gpus, .shared = shared};
  gpu_use(self.device);
  self.stream = gpu_new_stream();
  int result = shared->main(&self, shared->arg);
  if (result != 0) shared->failed = true;
  return result;
}

int job_run_ranks(int size, job_rank_main main, void *arg, int deadline_s, int *results) {
  struct job_shared *shared =
      mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return EXIT_FAILURE;
  shared->size = size;
  shared->main = main;
  shared->arg = arg;
  int own_results[ALLSUM_MAX_RANKS];
  if (!results) results = own_results;
  job_run_processes(size, run_rank, shared, deadline_s, results);
  munmap(shared, sizeof *shared);
  for (int rank = 0; rank < size; rank++) {
    if (results[rank] != 0) return EXIT_FAILURE;
  }
  return 0;
}

void job_barrier(job_rank *self) {
  long everyone = (self->shared->arrivals++ / self->size + 1) * self->size;
  while (self->shared->arrivals < everyone) {
    if (self->shared->failed && self->shared->arrivals < everyone) job_exit(EXIT_FAILURE);
    job_sleep(10e-6);
  }
}

int job_all_gather(void *user, const void *mine, void *all, size_t bytes) {
  job_rank *self = user;
  if (bytes > MESSAGE_BYTES) return -1;
  memcpy(self->shared->messages[self->rank], mine, bytes);
  job_barrier(self);
  for (int rank = 0; rank < self->size; rank++) {
    memcpy((char *)all + (size_t)rank * bytes, self->shared->messages[rank], bytes);
  }
  job_barrier(self);
  return 0;
}

double job_max(job_rank *self, double mine) {
  double all[ALLSUM_MAX_RANKS] = {0};
  job_all_gather(self, &mine, all, sizeof mine);
  for (int rank = 0; rank < self->size; rank++) mine = all[rank] > mine ? all[rank] : mine;
  return mine;
}

int job_ranks_per_gpu(const job_rank *self) {
  int gpus = 0;
  CU_CHECK(DeviceGetCount, &gpus);
  return CEIL_DIV(self->size, gpus);
}

int job_sm_share(const job_rank *self) {
  CUdevice device = 0;
  int sms = 0;
  CU_CHECK(DeviceGet, &device, self->device);
  CU_CHECK(DeviceGetAttribute, &sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
  int sharers = job_ranks_per_gpu(self);
  return sharers == 1 ? sms : (sms - sms % 8) / sharers;  // clusters cannot use the odd SMs
}

allsum_comm *job_new_comm(job_rank *self, const allsum_config *config) {
  allsum_comm *comm = NULL;
  ALLSUM_CHECK(allsum_comm_init(&comm, self->rank, self->size, job_all_gather, self, config));
  return comm;
}

double job_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void job_sleep(double seconds) {
  long nanoseconds = (long)(seconds * 1e9);
  nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
}

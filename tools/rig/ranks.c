#include "tools/rig/ranks.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "tools/rig/backend.h"

enum { MESSAGE_BYTES = 4096 };

struct rig_meeting {
  int size;
  rig_rank_main main;
  void *arg;
  atomic_bool failed;
  atomic_long arrivals;
  char messages[ALLSUM_MAX_RANKS][MESSAGE_BYTES];
};

static struct rig_meeting *this_meeting;  // in a rank's process

void rig_fail(void) {
  if (this_meeting) this_meeting->failed = true;
  rig_exit(EXIT_FAILURE);
}

static int count_gpus(int index, void *arg) {
  (void)index, (void)arg;
  return rig_device_count();
}

int rig_count_gpus(void) {
  int count = 0;
  rig_run_processes(1, count_gpus, NULL, 120, &count);
  return count > 0 ? count : 0;
}

static int run_rank(int index, void *arg) {
  struct rig_meeting *meeting = arg;
  this_meeting = meeting;
  int gpus = rig_device_count();
  if (gpus == 0) {
    (void)fprintf(stderr, "rank %d found no GPU\n", index);
    return EXIT_FAILURE;
  }
  rig_rank self = {
      .rank = index, .size = meeting->size, .device = index % gpus, .meeting = meeting};
  rig_use_device(self.device);
  self.stream = rig_stream();
  int result = meeting->main(&self, meeting->arg);
  if (result != 0) meeting->failed = true;
  return result;
}

int rig_run_ranks(int size, rig_rank_main main, void *arg, int deadline_s, int *results) {
  struct rig_meeting *meeting =
      mmap(NULL, sizeof *meeting, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (meeting == MAP_FAILED) return EXIT_FAILURE;
  meeting->size = size;
  meeting->main = main;
  meeting->arg = arg;
  int own_results[ALLSUM_MAX_RANKS];
  if (!results) results = own_results;
  rig_run_processes(size, run_rank, meeting, deadline_s, results);
  munmap(meeting, sizeof *meeting);
  for (int rank = 0; rank < size; rank++) {
    if (results[rank] != 0) return EXIT_FAILURE;
  }
  return 0;
}

void rig_barrier(rig_rank *self) {
  long everyone = (self->meeting->arrivals++ / self->size + 1) * self->size;
  while (self->meeting->arrivals < everyone) {
    if (self->meeting->failed && self->meeting->arrivals < everyone) rig_exit(EXIT_FAILURE);
    rig_sleep(10e-6);
  }
}

int rig_all_gather(void *user, const void *mine, void *all, size_t bytes) {
  rig_rank *self = user;
  if (bytes > MESSAGE_BYTES) return -1;
  memcpy(self->meeting->messages[self->rank], mine, bytes);
  rig_barrier(self);
  for (int rank = 0; rank < self->size; rank++) {
    memcpy((char *)all + (size_t)rank * bytes, self->meeting->messages[rank], bytes);
  }
  rig_barrier(self);
  return 0;
}

double rig_max(rig_rank *self, double mine) {
  double all[ALLSUM_MAX_RANKS] = {0};
  rig_all_gather(self, &mine, all, sizeof mine);
  for (int rank = 0; rank < self->size; rank++) mine = all[rank] > mine ? all[rank] : mine;
  return mine;
}

int rig_ranks_per_gpu(const rig_rank *self) {
  int gpus = 0;
  RIG_CU(DeviceGetCount, &gpus);
  return (self->size + gpus - 1) / gpus;
}

int rig_sm_share(const rig_rank *self) {
  CUdevice device = 0;
  int sms = 0;
  RIG_CU(DeviceGet, &device, self->device);
  RIG_CU(DeviceGetAttribute, &sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
  int sharers = rig_ranks_per_gpu(self);
  return sharers == 1 ? sms : (sms - sms % 8) / sharers;  // clusters cannot use the odd SMs
}

allsum_comm *rig_comm(rig_rank *self, const allsum_config *config) {
  allsum_comm *comm = NULL;
  RIG_OK(allsum_comm_init(&comm, self->rank, self->size, rig_all_gather, self, config));
  return comm;
}

double rig_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void rig_sleep(double seconds) {
  long nanoseconds = (long)(seconds * 1e9);
  nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
}

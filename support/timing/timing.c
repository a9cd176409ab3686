#include "support/timing/timing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

timing timing_median(double *samples, int count) {
  qsort(samples, (size_t)count, sizeof *samples, ascending);
  return (timing){samples[count / 2], samples[count - 1] - samples[0]};
}

// The replays are queued back to back. The first is not timed: it warms the graph, and its
// exchanges bring the ranks into step, which no barrier on the host can.
timing timing_of_graph(job_rank *self, CUgraphExec graph, int calls, int replays) {
  CUevent ends[TIMING_MAX_REPLAYS + 1];
  for (int i = 0; i <= replays; i++) CU_CHECK(EventCreate, &ends[i], CU_EVENT_DEFAULT);
  job_barrier(self);
  for (int i = 0; i <= replays; i++) {
    CU_CHECK(GraphLaunch, graph, self->stream);
    CU_CHECK(EventRecord, ends[i], self->stream);
  }
  CU_CHECK(StreamSynchronize, self->stream);

  float mine_ms[TIMING_MAX_REPLAYS] = {0};
  float all_ms[ALLSUM_MAX_RANKS][TIMING_MAX_REPLAYS];
  for (int i = 0; i < replays; i++) CU_CHECK(EventElapsedTime, &mine_ms[i], ends[i], ends[i + 1]);
  for (int i = 0; i <= replays; i++) CU_CHECK(EventDestroy, ends[i]);
  CU_CHECK(GraphExecDestroy, graph);
  job_all_gather(self, mine_ms, all_ms, sizeof mine_ms);

  double slowest_us[TIMING_MAX_REPLAYS] = {0};
  for (int i = 0; i < replays; i++) {
    for (int rank = 0; rank < self->size; rank++) {
      slowest_us[i] = fmax(slowest_us[i], 1e3 * all_ms[rank][i] / calls);
    }
  }
  return timing_median(slowest_us, replays);
}

void timing_require_concurrent_ranks(const job_rank *self) {
  int sharers = job_ranks_per_gpu(self);
  if (sharers == 1 || getenv("CUDA_MPS_PIPE_DIRECTORY")) return;
  if (timing_gpu_attribute(self, CU_DEVICE_ATTRIBUTE_MPS_ENABLED)) return;
  if (self->rank != 0) job_fail();
  job_fail_with("%d ranks would take turns on one GPU. Run this under tools/mps.sh.", sharers);
}

static CUdevice device_of(int number) {
  CUdevice device = 0;
  CU_CHECK(DeviceGet, &device, number);
  return device;
}

int timing_gpu_attribute(const job_rank *self, CUdevice_attribute attribute) {
  int value = 0;
  CU_CHECK(DeviceGetAttribute, &value, attribute, device_of(self->device));
  return value;
}

// The weakest link from the first GPU to another.
static const char *link_name(int gpus) {
  const char *name = "NVLink";
  for (int gpu = 1; gpu < gpus; gpu++) {
    gpu_link link = gpu_link_between(0, gpu);
    if (link == GPU_NO_LINK) return "no peer access";
    if (link == GPU_PCIE) name = "PCIe";
  }
  return name;
}

void timing_describe_machine(const job_rank *self, char *text, size_t size) {
  char name[64] = "";
  int gpus = 0;
  CU_CHECK(DeviceGetName, name, sizeof name, device_of(0));
  CU_CHECK(DeviceGetCount, &gpus);
  if (gpus > self->size) gpus = self->size;
  if (gpus == 1) {
    (void)snprintf(text, size, "%s (%s)", name,
                   self->size > 1 ? "ranks sharing one GPU" : "one rank");
  } else {
    (void)snprintf(text, size, "%d x %s (%s%s)", gpus, name, link_name(gpus),
                   job_ranks_per_gpu(self) > 1 ? "; ranks sharing GPUs" : "");
  }
}

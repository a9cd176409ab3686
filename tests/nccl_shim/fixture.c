#include "tests/nccl_shim/fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { DEADLINE_S = 12 };

static rank_body test_body;
static int real_stderr = -1;

void check_nccl(ncclResult_t got, ncclResult_t wanted, const char *call, const char *file,
                int line) {
  if (got == wanted) return;
  if (real_stderr >= 0) stop_recording_stderr();
  test_fail(file, line, "%s gave %d, not %d: %s", call, got, wanted, ncclGetLastError(NULL));
}

static void run_rank(job_rank *self) {
  setenv("ALLSUM_NCCL_LOG", "on", 1);
  backend_on_rank();
  test_body(self);
}

void on_nccl_ranks(int size, int victim, rank_body body) {
  test_body = body;
  backend_before_ranks();
  on_ranks_with_victim(size, victim, run_rank);
}

ncclUniqueId shared_id(job_rank *self) {
  ncclUniqueId mine = {0};
  ncclUniqueId all[ALLSUM_MAX_RANKS];
  if (self->rank == 0) NCCL(ncclGetUniqueId(&mine));
  job_all_gather(self, &mine, all, sizeof mine);
  return all[0];
}

ncclComm_t connect_ranks(job_rank *self) {
  ncclComm_t comm = NULL;
  NCCL(ncclCommInitRank(&comm, self->size, shared_id(self), self->rank));
  return comm;
}

ncclComm_t start_without_blocking(job_rank *self) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comm = NULL;
  ncclUniqueId id = shared_id(self);
  if (self->rank > 0) job_barrier(self);  // so rank 0's call would hang if it blocked
  ncclResult_t result = ncclCommInitRankConfig(&comm, self->size, id, self->rank, &config);
  CHECK(result == ncclInProgress || (self->rank > 0 && result == ncclSuccess));
  if (self->rank == 0) job_barrier(self);
  return comm;
}

ncclResult_t final_state(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  for (double start = job_seconds(); job_seconds() < start + DEADLINE_S; job_sleep(1e-4)) {
    NCCL(ncclCommGetAsyncError(comm, &state));
    if (state != ncclInProgress) break;
  }
  return state;
}

void finish(ncclComm_t comm, CUstream stream) {
  for (double start = job_seconds(); job_seconds() < start + DEADLINE_S; job_sleep(1e-3)) {
    if (gpu_cu.StreamQuery(stream) != CUDA_ERROR_NOT_READY) return;
  }
  ncclCommAbort(comm);
  CHECKF(false, "the stream did not finish");
}

void start_recording_stderr(void) {
  int file = memfd_create("log", 0);
  real_stderr = dup(STDERR_FILENO);
  CHECK(file >= 0 && real_stderr >= 0 && dup2(file, STDERR_FILENO) >= 0);
  close(file);
}

const char *stop_recording_stderr(void) {
  static char text[8192];
  ssize_t length = pread(STDERR_FILENO, text, sizeof text - 1, 0);
  dup2(real_stderr, STDERR_FILENO);
  close(real_stderr);
  real_stderr = -1;
  text[length > 0 ? length : 0] = '\0';
  (void)fputs(text, stderr);
  return text;
}

void destroy_and_expect(ncclComm_t comm, const char *words) {
  start_recording_stderr();
  ncclResult_t result = ncclCommDestroy(comm);
  const char *text = stop_recording_stderr();
  CHECK(result == ncclSuccess || result == ncclInProgress);
  CHECKF(strstr(text, words), "the counters lack \"%s\"", words);
}

static float ramp_at(size_t i, float factor) { return factor * (float)(1 + i % 7); }

float *ramp(size_t count, float factor, CUstream stream) {
  float *values = test_malloc(count * sizeof *values);
  for (size_t i = 0; i < count; i++) values[i] = ramp_at(i, factor);
  float *tensor = gpu_alloc(count * sizeof *values);
  gpu_upload(tensor, values, count * sizeof *values, stream);
  free(values);
  return tensor;
}

void check_ramp(const float *tensor, size_t count, float factor, CUstream stream) {
  float *values = test_malloc(count * sizeof *values);
  gpu_download(values, tensor, count * sizeof *values, stream);
  for (size_t i = 0; i < count; i++) {
    CHECKF(values[i] == ramp_at(i, factor), "element %zu is %g, not %g", i, (double)values[i],
           (double)ramp_at(i, factor));
  }
  free(values);
}

ncclResult_t enqueue_sum(ncclComm_t comm, float *tensor, CUstream stream) {
  return ncclAllReduce(tensor, tensor, SMALL, ncclFloat32, ncclSum, comm, stream);
}

static void sum_and_check(ncclComm_t comm, size_t count, bool is_computed, CUstream stream) {
  int rank = 0;
  int size = 0;
  NCCL(ncclCommUserRank(comm, &rank));
  NCCL(ncclCommCount(comm, &size));
  float *tensor = ramp(count, (float)rank + 1, stream);
  ncclResult_t result = ncclAllReduce(tensor, tensor, count, ncclFloat32, ncclSum, comm, stream);
  NCCL(result == ncclInProgress ? final_state(comm) : result);
  finish(comm, stream);
  check_ramp(tensor, count, is_computed ? (float)(size * (size + 1)) / 2 : (float)rank + 1, stream);
}

void check_sum(ncclComm_t comm, size_t count, CUstream stream) {
  sum_and_check(comm, count, true, stream);
}

void check_forwarded_sum(ncclComm_t comm, size_t count, CUstream stream) {
  sum_and_check(comm, count, !job_is_simulated(), stream);
}

// Making a trial, calling it and fetching the result.
#include <stdlib.h>

#include "tests/harness/trial_internal.h"

void *test_malloc(size_t bytes) {
  void *memory = malloc(bytes ? bytes : 1);
  if (!memory) abort();
  return memory;
}

static bool is_shared(const trial *t) { return t->spec.mode >= ZERO_COPY; }

void trial_reseed(trial *t, uint64_t seed, CUstream stream) {
  t->spec.seed = seed;
  trial_make_data(t);
  gpu_upload(t->device, t->before, t->bytes, stream);
}

trial *trial_new(allsum_comm *comm, CUstream stream, trial_spec spec) {
  allsum_info info = ALLSUM_INFO_INIT;
  ALLSUM_CHECK(allsum_comm_info(comm, &info));
  trial *t = test_malloc(sizeof *t);
  *t = (trial){.spec = spec, .comm = comm, .rank = info.rank, .size = info.size};
  trial_lay_out(t);
  t->before = test_malloc(3 * t->bytes);
  t->expected = t->before + t->bytes;
  t->after = t->expected + t->bytes;
  void *device = NULL;
  if (is_shared(t)) ALLSUM_CHECK(allsum_mem_alloc(comm, t->bytes, &device));
  t->device = device ? device : gpu_alloc(t->bytes);
  trial_retarget(t, t->device);
  trial_reseed(t, spec.seed, stream);
  return t;
}

void trial_free(trial *t) {
  if (is_shared(t)) {
    ALLSUM_CHECK(allsum_mem_free(t->comm, t->device));
  } else {
    gpu_free(t->device);
  }
  trial_free_host_part(t);
}

void trial_free_host_part(trial *t) {
  trial_free_data(t);
  free(t->before);
  free(t);
}

allsum_status trial_call(const trial *t, CUstream stream) {
  if (t->spec.sharding == SCATTERED) {
    return allsum_reduce_scatter_norm(t->comm, &t->args, &t->norm, stream);
  }
  if (t->spec.fusion & NORM) return allsum_all_reduce_norm(t->comm, &t->args, &t->norm, stream);
  return allsum_all_reduce(t->comm, &t->args, stream);
}

void trial_fetch(trial *t, CUstream stream) { gpu_download(t->after, t->device, t->bytes, stream); }

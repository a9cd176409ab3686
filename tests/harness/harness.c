#include "tests/harness/harness.h"

#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { DEADLINE_S = 60 };

#define MPS_FOLDER "CUDA_MPS_PIPE_DIRECTORY"

const trial_spec small_call = {
    .dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .tokens = 3, .hidden = 1024};

void check_error(allsum_status got, allsum_status wanted, const char *words, const char *call,
                 const char *file, int line) {
  if (got == wanted && strstr(allsum_last_error(), words)) return;
  test_fail(file, line, "%s\n  gave %s: %s\n  not %s: ...%s...", call, allsum_status_name(got),
            got == ALLSUM_OK ? "" : allsum_last_error(), allsum_status_name(wanted), words);
}

static int run_body(job_rank *self, void *body) {
  test_on_rank(job_fail);
  // Freed images stay in the heap, or each trial would spend most of its time on page faults.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
  (*(rank_body *)body)(self);
  return 0;
}

void on_ranks_with_victim(int size, int victim, rank_body body) {
  static int gpus = -1;
  if (gpus < 0) gpus = job_is_simulated() ? 1 : job_count_gpus();
  if (gpus == 0) SKIP("no GPU");
  int results[ALLSUM_MAX_RANKS];
  // A client that is killed can wreck an MPS server, so such ranks share the GPU without one.
  char *mps = victim >= 0 && getenv(MPS_FOLDER) ? strdup(getenv(MPS_FOLDER)) : NULL;
  if (mps) setenv(MPS_FOLDER, test_folder(), 1);
  job_run_ranks(size, run_body, &body, DEADLINE_S, results);
  if (mps) setenv(MPS_FOLDER, mps, 1);
  free(mps);
  for (int rank = 0; rank < size; rank++) {
    CHECKF(results[rank] == (rank == victim ? JOB_KILLED : 0), "rank %d of %d ended with %d", rank,
           size, results[rank]);
  }
}

void on_ranks(int size, rank_body body) { on_ranks_with_victim(size, -1, body); }

void on_ranks_with_many_queues(int size, rank_body body) {
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  on_ranks(size, body);
  unsetenv("CUDA_DEVICE_MAX_CONNECTIONS");
}

void register_sizes(const char *suite, const char *name, void (*test)(int size), const int *sizes,
                    const char *file, int line) {
  for (char full[128]; *sizes; sizes++) {
    (void)snprintf(full, sizeof full, "%s_on_%d_rank%s", name, *sizes, *sizes == 1 ? "" : "s");
    test_register(suite, full, test, *sizes, file, line);
  }
}

size_t scaled(size_t on_gpu, size_t on_simulator) {
  return job_is_simulated() ? on_simulator : on_gpu;
}

allsum_config test_config(void) {
  allsum_config config = ALLSUM_CONFIG_INIT;
  config.timeout_ms = 10000;
  config.init_timeout_ms = 60000;
  config.workspace_bytes = scaled(0, 4352 << 10);  // pushes one fp32 token of 16384 among 8 ranks
  config.max_blocks = (int)scaled(0, 8);  // the default of so small a GPU leaves out most grids
  return config;
}

allsum_comm *test_comm_with(job_rank *self, test_settings settings) {
  allsum_config config = test_config();
  if (settings.workspace_bytes) config.workspace_bytes = settings.workspace_bytes;
  if (settings.timeout_ms) config.timeout_ms = settings.timeout_ms;
  if (settings.max_blocks) config.max_blocks = settings.max_blocks;
  config.flags = settings.flags;
  config.transport = settings.transport;
  return job_new_comm(self, &config);
}

allsum_comm *test_comm(job_rank *self) { return test_comm_with(self, (test_settings){0}); }

void run_with_comm(job_rank *self, test_settings settings,
                   void (*body)(job_rank *, allsum_comm *)) {
  allsum_comm *comm = test_comm_with(self, settings);
  body(self, comm);
  CHECK_OK(allsum_comm_destroy(comm));
}

allsum_info info_of(const allsum_comm *comm) {
  allsum_info info = ALLSUM_INFO_INIT;
  CHECK_OK(allsum_comm_info(comm, &info));
  return info;
}

void *abort_soon(void *comm) {
  job_sleep(0.05);
  CHECK_OK(allsum_comm_abort(comm));
  return NULL;
}

void check_result(trial *t, CUstream stream) {
  trial_fetch(t, stream);
  CHECKF(allsum_comm_status(t->comm, NULL) == ALLSUM_OK, "%s: %s", trial_describe(&t->spec),
         allsum_last_error());
  CHECK(trial_matches(t));
}

void check_call(trial *t, CUstream stream) {
  CHECKF(trial_call(t, stream) == ALLSUM_OK, "%s: %s", trial_describe(&t->spec),
         allsum_last_error());
  check_result(t, stream);
}

trial *run_trial(job_rank *self, allsum_comm *comm, trial_spec spec) {
  static _Thread_local uint64_t trials;  // the same on all ranks, and new data for every call
  spec.seed += ++trials << 20;
  trial *t = trial_new(comm, self->stream, spec);
  check_call(t, self->stream);
  return t;
}

void check_trial(job_rank *self, allsum_comm *comm, trial_spec spec) {
  trial_free(run_trial(self, comm, spec));
}

void check_untouched_and_usable(job_rank *self, trial *t) {
  trial_fetch(t, self->stream);
  CHECK(memcmp(t->after, t->before, t->bytes) == 0);
  check_call(t, self->stream);
  trial_free(t);
}

void free_trial_and_comm(trial *t) {
  allsum_comm *comm = t->comm;
  trial_free(t);
  CHECK_OK(allsum_comm_destroy(comm));
}

CUgraphExec capture_calls(const trial *t, int calls, CUstream stream) {
  gpu_begin_capture(stream);
  for (int call = 0; call < calls; call++) CHECK_OK(trial_call(t, stream));
  return gpu_end_capture(stream);
}

CUgraphExec capture_trial(const trial *t, CUstream stream) { return capture_calls(t, 1, stream); }

CUgraphExec capture_on_all_ranks(job_rank *self, const trial *t, int calls) {
  CUgraphExec graph = capture_calls(t, calls, self->stream);
  job_barrier(self);
  return graph;
}

allsum_dtype float_dtype(size_t number) { return (allsum_dtype)(ALLSUM_FLOAT16 + number % 3); }

trial_spec with_method(trial_spec spec, int method) {
  spec.algorithm = method % 2 ? ALLSUM_TWO_SHOT : ALLSUM_ONE_SHOT;
  spec.mode = (mode)(PUSH + method / 2);
  return spec;
}

trial_spec with_usable_method(trial_spec spec, size_t number) {
  return with_method(spec, (int)(number % (spec.moe.top_k ? STAGED_METHODS : METHODS)));
}

void check_every_method(job_rank *self, allsum_comm *comm, trial_spec spec) {
  for (int method = 0; method < METHODS; method++)
    check_trial(self, comm, with_method(spec, method));
}

const char *test_folder(void) {
  static char folder[PATH_MAX];
  const char *parent = getenv("TEST_TMPDIR");
  (void)snprintf(folder, sizeof folder, "%s/allsum-test-XXXXXX", parent ? parent : "/tmp");
  CHECK(mkdtemp(folder));
  return folder;
}

void write_file(const char *name, const char *text) {
  FILE *stream = fopen(name, "w");
  CHECK(stream && fputs(text, stream) >= 0 && fclose(stream) == 0 && chmod(name, 0600) == 0);
}

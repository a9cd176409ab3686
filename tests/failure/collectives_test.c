// Collectives that are refused, that ranks disagree on, or that a rank misses.
#include "tests/harness/collective.h"
#include "tests/harness/harness.h"

#define BARRIER REF_KINDS

// Makes the call with one change to its arguments.
#define CHECK_CALL_REFUSED(change, words)                                               \
  do {                                                                                  \
    collective changed = *c;                                                            \
    allsum_args *args = &changed.args;                                                  \
    change;                                                                             \
    CHECK_ERROR(collective_call(&changed, self->stream), ALLSUM_ERROR_ARGUMENT, words); \
  } while (0)

static void refuse_options(job_rank *self, const collective *c) {
  ref_kind kind = c->spec.call.kind;
  CHECK_CALL_REFUSED(args->struct_size = 0, "start from ALLSUM_ARGS_INIT");
  CHECK_CALL_REFUSED(args->dtype = (allsum_dtype)7, "dtype is 7");
  CHECK_CALL_REFUSED(args->tokens = SIZE_MAX / 2 + 1, "beyond the limit");
  if (ref_has_root(kind)) {
    CHECK_CALL_REFUSED(args->root = -1, "root is -1");
    CHECK_CALL_REFUSED(args->root = 2, "root is 2");
  }
  if (ref_reduces(kind)) {
    CHECK_CALL_REFUSED(args->op = (allsum_op)5, "op is 5");
    CHECK_CALL_REFUSED(args->dtype = ALLSUM_BYTE, "ALLSUM_BYTE");
  }
  if (kind == REF_ALL_REDUCE) return;
  allsum_moe moe = ALLSUM_MOE_INIT;
  moe.top_k = 1;
  CHECK_CALL_REFUSED(args->moe = &moe, "moe");
  CHECK_CALL_REFUSED(args->compression = ALLSUM_COMPRESS_FP8, "compression");
  CHECK_CALL_REFUSED(args->flags = ALLSUM_ZERO_COPY, "ZERO_COPY");
  CHECK_CALL_REFUSED(args->flags = ALLSUM_ZERO_COPY | ALLSUM_ZERO_COPY_OUTPUT, "ZERO_COPY");
}

// Each rank names itself as the root, so that all use both tensors and all are refused.
static void refuse_tensors(job_rank *self, const collective *usual) {
  collective as_root = *usual;
  const collective *c = &as_root;
  if (ref_has_root(c->spec.call.kind)) as_root.args.root = self->rank;
  CHECK_CALL_REFUSED(args->input = NULL, "input is NULL");
  CHECK_CALL_REFUSED(args->output = NULL, "output is NULL");
  CHECK_CALL_REFUSED(args->input = (const char *)args->input + 2, "not aligned");
  CHECK_CALL_REFUSED(args->output_stride = 63, "less than hidden");
  CHECK_CALL_REFUSED(args->output = (char *)args->input + 16, "overlaps");
  CHECK_CALL_REFUSED((args->output = (void *)args->input, args->output_stride = 68), "overlaps");

  // In place, but at the other rank's part.
  if (ref_own_row(&c->spec.call, 1) == 0) return;
  size_t offset = ref_own_row(&c->spec.call, 1 - self->rank) * c->input.stride;
  if (c->spec.call.kind == REF_REDUCE_SCATTER || c->spec.call.kind == REF_SCATTER) {
    CHECK_CALL_REFUSED(args->output = (char *)args->input + offset, "overlaps");
  } else {
    CHECK_CALL_REFUSED(args->input = (char *)args->output + offset, "overlaps");
  }
}

COMM_TEST(collectives, refuse_bad_arguments_and_stay_usable, 2) {
  CHECK_ERROR(allsum_barrier(NULL, self->stream), ALLSUM_ERROR_ARGUMENT, "comm is NULL");
  CHECK_ERROR(allsum_gather(comm, NULL, self->stream), ALLSUM_ERROR_ARGUMENT, "args is NULL");
  for (ref_kind kind = 0; kind < REF_KINDS; kind++) {
    collective_spec spec = {
        .call = {.kind = kind, .dtype = ALLSUM_FLOAT32, .tokens = 4, .hidden = 64},
        .own.passes_unused = true};
    collective *c = collective_new(comm, self->stream, spec);
    refuse_options(self, c);
    refuse_tensors(self, c);
    gpu_download(c->after, c->device, c->bytes, self->stream);
    CHECK(memcmp(c->after, c->before, c->bytes) == 0);
    CHECK_OK(collective_call(c, self->stream));
    collective_check(c, self->stream);
    collective_free(c);
  }
}

// ---- Failures on the device ---------------------------------------------------------------------

typedef struct {
  allsum_comm *comm;
  collective *call;  // NULL for the barrier
  CUgraphExec graph;
} failing_call;

// Captured, so that no rank's host can learn of the failure first and refuse to launch.
static failing_call prepare(job_rank *self, collective_spec spec, bool on_host,
                            uint64_t timeout_ms) {
  test_settings settings = {.timeout_ms = timeout_ms, .workspace_bytes = 2 << 20};
  settings.transport = on_host ? ALLSUM_TRANSPORT_HOST : ALLSUM_TRANSPORT_PEER;
  failing_call f = {.comm = test_comm_with(self, settings)};
  if (spec.call.kind != BARRIER) f.call = collective_new(f.comm, self->stream, spec);
  gpu_begin_capture(self->stream);
  CHECK_OK(f.call ? collective_call(f.call, self->stream) : allsum_barrier(f.comm, self->stream));
  f.graph = gpu_end_capture(self->stream);
  job_barrier(self);
  return f;
}

static void launch_and_check_poison(job_rank *self, failing_call f) {
  CU_CHECK(GraphLaunch, f.graph, self->stream);
  CU_CHECK(StreamSynchronize, self->stream);
  if (f.call) collective_check_poisoned(f.call, self->stream);
}

static void finish(job_rank *self, failing_call f, allsum_status status, const char *words) {
  job_barrier(self);
  CHECK_ERROR(allsum_comm_status(f.comm, NULL), status, words);
  CHECK_ERROR(allsum_barrier(f.comm, self->stream), status, words);
  CU_CHECK(GraphExecDestroy, f.graph);
  if (f.call) collective_free(f.call);
  CHECK_OK(allsum_comm_destroy(f.comm));
}

RANK_TEST(collectives, that_ranks_disagree_on_are_a_mismatch, 3) {
  // What ranks 0 and 2 call, and what rank 1 does.
  static const ref_collective disagreements[][2] = {
      {{.kind = REF_BROADCAST}, {.kind = REF_BROADCAST, .root = 1}},
      {{.kind = REF_SCATTER}, {.kind = REF_SCATTER, .root = 2}},
      {{.kind = REF_REDUCE, .root = 1}, {.kind = REF_REDUCE}},
      {{.kind = REF_ALL_REDUCE, .op = ALLSUM_MIN}, {.kind = REF_ALL_REDUCE, .op = ALLSUM_MAX}},
      {{.kind = REF_REDUCE_SCATTER}, {.kind = REF_REDUCE_SCATTER, .op = ALLSUM_AVG}},
      {{.kind = REF_ALL_REDUCE}, {.kind = REF_ALL_REDUCE, .dtype = ALLSUM_INT32}},
      {{.kind = REF_ALL_GATHER}, {.kind = REF_ALL_TO_ALL}},
      {{.kind = REF_GATHER}, {.kind = REF_SCATTER}},
      {{.kind = REF_ALL_REDUCE}, {.kind = REF_REDUCE}},
      {{.kind = REF_BROADCAST}, {.kind = BARRIER}}};
  for (size_t i = 0; i < 2 * COUNT(disagreements); i++) {
    collective_spec spec = {.call = disagreements[i / 2][self->rank == 1],
                            .transfer = i % 2 ? ALLSUM_PULL : ALLSUM_PUSH};
    if (!spec.call.dtype) spec.call.dtype = ALLSUM_FLOAT32;
    spec.call.tokens = 2;
    spec.call.hidden = 300;
    failing_call f = prepare(self, spec, i % 3 == 0, 20000);
    launch_and_check_poison(self, f);
    finish(self, f, ALLSUM_ERROR_MISMATCH, "ranks disagree");
  }
}

// Rank 1 launches only after the others have given up, whether or not they need its data. What they
// sent may be enough for its first launch, but not for a second.
RANK_TEST(collectives, that_a_rank_misses_are_poisoned, 3) {
  uint64_t random = 3;
  for (size_t i = 0; i < scaled(1, 6) * (BARRIER + 1); i++) {
    collective_spec spec = {.call.kind = (ref_kind)(i % (BARRIER + 1))};
    if (spec.call.kind != BARRIER) spec = collective_draw_spec(&random, self, spec.call.kind, 600);
    failing_call f = prepare(self, spec, i % 3 == 0, 100);
    if (self->rank == 1) {
      job_barrier(self);
      CU_CHECK(GraphLaunch, f.graph, self->stream);
    }
    launch_and_check_poison(self, f);
    if (self->rank != 1) job_barrier(self);
    finish(self, f, ALLSUM_ERROR_TIMEOUT, "waiting for rank 1 in call 1");
  }
}

// NCCL as the oracle.
#include <math.h>
#include <stdlib.h>

#include "support/launcher/nccl.h"
#include "tests/harness/collective.h"
#include "tests/harness/harness.h"
#include "tests/harness/textbook.h"

// Sums of up to 16 of these are exact in every type, in any order.
static void fill_integers(const trial_spec *spec, operand which, int rank, void *values,
                          size_t count) {
  (void)which, (void)rank;
  for (size_t i = 0; i < count; i++) {
    ref_set(spec->dtype, values, i, floorf(ref_get(spec->dtype, values, i) * 15.0F) + 0.0F);
  }
}

// NCCL may round to the type after each of its adds, and allsum after each of its own and at the
// end.
static double most_apart(const trial *t, size_t index) {
  double magnitudes = 0;
  for (int rank = 0; rank < t->size; rank++)
    magnitudes += fabsf(ref_get(t->spec.dtype, t->inputs[rank], index));
  double error = 0;
  for (int rank = 0; rank < t->size; rank++) {
    error += textbook_rounding(t->spec.dtype, magnitudes + error) +
             textbook_rounding(ALLSUM_FLOAT32, magnitudes + error);
  }
  return error;
}

static void compare(job_rank *self, allsum_comm *comm, ncclComm_t nccl, trial_spec spec) {
  size_t count = spec.tokens * spec.hidden;
  size_t bytes = count * ref_element_bytes(spec.dtype);
  trial *t = run_trial(self, comm, spec);
  void *device = gpu_alloc(bytes);
  void *oracle = malloc(bytes);
  NCCL_CHECK(AllReduce, t->args.input, device, count, nccl_dtype_of(spec.dtype), ncclSum, nccl,
             self->stream);
  gpu_download(oracle, device, bytes, self->stream);
  for (size_t i = 0; i < count; i++) {
    double ours = trial_result(t, OUTPUT, i / spec.hidden, i % spec.hidden);
    double theirs = ref_get(spec.dtype, oracle, i);
    CHECKF(fabs(ours - theirs) <= (spec.fill ? 0 : most_apart(t, i)),
           "%s: element %zu is %g, but NCCL has %g", trial_describe(&spec), i, ours, theirs);
  }
  free(oracle);
  gpu_free(device);
  trial_free(t);
}

// ---- The other collectives and operations -------------------------------------------------------

// Small whole numbers, whose sums and products are exact in any order. Factors are never 0.
static void fill_exact(const ref_collective *call, int rank, void *values, size_t count) {
  (void)rank;
  for (size_t i = 0; i < count; i++) {
    float value = ref_get(call->dtype, values, i);
    float factor = copysignf(fabsf(value) < 0.5F ? 1.0F : 2.0F, value);
    ref_set(call->dtype, values, i, call->op == ALLSUM_PROD ? factor : floorf(value * 15.0F));
  }
}

static ncclResult_t call_nccl(const collective *c, ncclComm_t nccl, CUstream stream) {
  const ref_collective *call = &c->spec.call;
  const void *input = c->args.input;
  void *output = c->args.output;
  size_t count = call->tokens * call->hidden;
  ncclDataType_t dtype = nccl_dtype_of(call->dtype);
  ncclRedOp_t op = nccl_op_of(call->op);
  switch (call->kind) {
    case REF_ALL_REDUCE:
      return nccl_api.AllReduce(input, output, count, dtype, op, nccl, stream);
    case REF_REDUCE_SCATTER:
      return nccl_api.ReduceScatter(input, output, count, dtype, op, nccl, stream);
    case REF_REDUCE:
      return nccl_api.Reduce(input, output, count, dtype, op, call->root, nccl, stream);
    case REF_ALL_GATHER:
      return nccl_api.AllGather(input, output, count, dtype, nccl, stream);
    case REF_BROADCAST:
      return nccl_api.Broadcast(input, output, count, dtype, call->root, nccl, stream);
    case REF_ALL_TO_ALL:
      return nccl_api.AlltoAll(input, output, count, dtype, nccl, stream);
    case REF_GATHER:
      return nccl_api.Gather(input, output, count, dtype, call->root, nccl, stream);
    case REF_SCATTER:
      return nccl_api.Scatter(input, output, count, dtype, call->root, nccl, stream);
    default:
      return ncclInvalidArgument;
  }
}

// NCCL averages floats by rounding 1 / ranks, each term times that, and each add. All are below 16.
static double most_apart_when_exact(const ref_collective *call) {
  bool is_power_of_two = (call->size & (call->size - 1)) == 0;
  if (call->op != ALLSUM_AVG || is_power_of_two) return 0;
  return (call->size + 3) * textbook_rounding(call->dtype, 16);
}

static void compare_outputs(const collective *c, const char *theirs) {
  const ref_collective *call = &c->spec.call;
  const char *ours = c->after + c->output.offset;
  size_t count = ref_output_rows(call, c->rank) * call->hidden;
  if (!c->spec.fill) {
    CHECKF(memcmp(ours, theirs, count * ref_element_bytes(call->dtype)) == 0,
           "rank %d, %s: NCCL has other bits", c->rank, collective_describe(&c->spec));
    return;
  }
  for (size_t i = 0; i < count; i++) {
    double our = ref_get(call->dtype, ours, i);
    double their = ref_get(call->dtype, theirs, i);
    CHECKF(fabs(our - their) <= most_apart_when_exact(call),
           "%s: element %zu is %g, but NCCL has %g", collective_describe(&c->spec), i, our, their);
  }
}

// Both get the very same pointers, which also compares what they mean by in place.
static void compare_collective(job_rank *self, allsum_comm *comm, ncclComm_t nccl,
                               collective_spec spec) {
  if (ref_reduces(spec.call.kind) && ref_is_float(spec.call.dtype)) spec.fill = fill_exact;
  collective *c = collective_new(comm, self->stream, spec);
  CHECK_OK(collective_call(c, self->stream));
  collective_check(c, self->stream);

  char *oracle = malloc(c->bytes);
  CHECK(oracle);
  gpu_upload(c->device, c->before, c->bytes, self->stream);
  nccl_check(call_nccl(c, nccl, self->stream), ref_kind_name(spec.call.kind), __FILE__, __LINE__);
  gpu_download(oracle, c->device, c->bytes, self->stream);
  compare_outputs(c, oracle + c->output.offset);
  free(oracle);
  collective_free(c);
}

static void compare_collectives(job_rank *self, allsum_comm *comm, ncclComm_t nccl) {
  enum { OPS = ALLSUM_AVG + 1 };
  uint64_t random = (uint64_t)self->size;
  for (ref_kind kind = 0; kind < REF_ALL_GATHER_ROWS; kind++) {
    int ops = ref_reduces(kind) ? OPS : 1;
    int dtypes = ref_reduces(kind) ? ALLSUM_INT64 : ALLSUM_BYTE;
    for (int i = 0; i < dtypes * ops; i++) {
      collective_spec spec = collective_draw_spec(&random, self, kind, 2048);
      spec.call.dtype = (allsum_dtype)(ALLSUM_FLOAT16 + i / ops);
      spec.call.op = (allsum_op)(i % ops);
      // NCCL has no strides, and no all-to-all in place.
      spec.own = (collective_rank_options){.in_place = i % 2 && kind != REF_ALL_TO_ALL,
                                           .passes_unused = true};
      compare_collective(self, comm, nccl, spec);
    }
  }
}

static void run_oracle(job_rank *self) {
  allsum_comm *comm = test_comm(self);
  ncclComm_t nccl = nccl_new_comm(self);
  for (allsum_dtype dtype = ALLSUM_FLOAT16; dtype <= ALLSUM_FLOAT32; dtype++) {
    for (int method = 0; method < METHODS; method++) {
      trial_spec spec = {.dtype = dtype, .tokens = 3, .hidden = method % 3 ? 4096 : 1237};
      compare(self, comm, nccl, with_method(spec, method));
      spec = (trial_spec){.dtype = dtype, .tokens = 64, .hidden = 2880, .fill = fill_integers};
      compare(self, comm, nccl, with_method(spec, method));
    }
  }
  compare_collectives(self, comm, nccl);
  NCCL_CHECK(CommDestroy, nccl);
  CHECK_OK(allsum_comm_destroy(comm));
}

TEST(nccl, agrees_on_2_ranks) { on_ranks(2, run_oracle); }
TEST(nccl, agrees_on_3_ranks) { on_ranks(3, run_oracle); }
TEST(nccl, agrees_on_4_ranks) { on_ranks(4, run_oracle); }
TEST(nccl, agrees_on_6_ranks) { on_ranks(6, run_oracle); }
TEST(nccl, agrees_on_8_ranks) { on_ranks(8, run_oracle); }

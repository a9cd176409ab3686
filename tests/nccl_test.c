// NCCL as the oracle.
#include <math.h>
#include <stdlib.h>

#include "tests/harness/harness.h"
#include "tests/harness/textbook.h"
#include "tools/rig/nccl.h"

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

static void compare(rig_rank *self, allsum_comm *comm, ncclComm_t nccl, trial_spec spec) {
  size_t count = spec.tokens * spec.hidden;
  size_t bytes = count * ref_element_bytes(spec.dtype);
  trial *t = run_trial(self, comm, spec);
  void *device = rig_alloc(bytes);
  void *oracle = malloc(bytes);
  RIG_NCCL(AllReduce, t->args.input, device, count, rig_nccl_dtype(spec.dtype), ncclSum, nccl,
           self->stream);
  rig_download(oracle, device, bytes, self->stream);
  for (size_t i = 0; i < count; i++) {
    double ours = trial_result(t, OUTPUT, i / spec.hidden, i % spec.hidden);
    double theirs = ref_get(spec.dtype, oracle, i);
    CHECKF(fabs(ours - theirs) <= (spec.fill ? 0 : most_apart(t, i)),
           "%s: element %zu is %g, but NCCL has %g", trial_describe(&spec), i, ours, theirs);
  }
  free(oracle);
  rig_free(device);
  trial_free(t);
}

static void run_oracle(rig_rank *self) {
  allsum_comm *comm = test_comm(self);
  ncclComm_t nccl = rig_nccl_comm(self);
  for (allsum_dtype dtype = ALLSUM_FLOAT16; dtype <= ALLSUM_FLOAT32; dtype++) {
    for (int method = 0; method < METHODS; method++) {
      trial_spec spec = {.dtype = dtype, .tokens = 3, .hidden = method % 3 ? 4096 : 1237};
      compare(self, comm, nccl, with_method(spec, method));
      spec = (trial_spec){.dtype = dtype, .tokens = 64, .hidden = 2880, .fill = fill_integers};
      compare(self, comm, nccl, with_method(spec, method));
    }
  }
  RIG_NCCL(CommDestroy, nccl);
  CHECK_OK(allsum_comm_destroy(comm));
}

TEST(nccl, agrees_on_2_ranks) { on_ranks(2, run_oracle); }
TEST(nccl, agrees_on_3_ranks) { on_ranks(3, run_oracle); }
TEST(nccl, agrees_on_4_ranks) { on_ranks(4, run_oracle); }
TEST(nccl, agrees_on_6_ranks) { on_ranks(6, run_oracle); }
TEST(nccl, agrees_on_8_ranks) { on_ranks(8, run_oracle); }

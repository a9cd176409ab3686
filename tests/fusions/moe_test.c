// The combine of a mixture of experts, before the exchange.
#include <math.h>

#include "tests/harness/harness.h"

static void check_every_form_and_method(job_rank *self, allsum_comm *comm) {
  static const unsigned fusions[] = {PLAIN, LLAMA, PLAIN, PRE_POST, LLAMA};
  static const size_t top_ks[] = {1, 2, 8, 3, 6, 9, 4};
  for (size_t i = 0; i < (size_t)MOE_FORMS * STAGED_METHODS; i++) {
    size_t form = i / STAGED_METHODS;
    trial_spec spec = {.dtype = float_dtype(i + form),
                       .fusion = fusions[i % COUNT(fusions)],
                       .tokens = i % 11 == 4 ? scaled(70, 7) : 1 + i % 4,
                       .hidden = i % 13 == 6 ? scaled(7168, 2304) : 520,
                       .moe = moe_form(form, top_ks[i % COUNT(top_ks)])};
    check_trial(self, comm, with_usable_method(spec, i));
  }
}

// Outputs lie over the shared expert, and each rank has a form, a stride and an offset of its own.
static void check_layouts(job_rank *self, allsum_comm *comm) {
  static const size_t hiddens[] = {1, 5, 264, 1001, 512};
  for (size_t i = 0; i < (size_t)ALIASINGS * STAGED_METHODS; i++) {
    trial_spec spec = {.dtype = float_dtype(i / 2),
                       .fusion = i % 7 < 2 ? PLAIN : BIASED,
                       .aliasing = (aliasing)(i / STAGED_METHODS),
                       .tokens = 3,
                       .hidden = hiddens[i % COUNT(hiddens)],
                       .misalignment = self->rank == 1 ? 1 + i % 3 : 0,
                       .padding = self->rank == 2 ? 3 + i % 2 * 5 : 0,
                       .moe = moe_form(i / 2, 2)};
    spec.moe.has_shared = spec.moe.differs_by_rank = true;
    check_trial(self, comm, with_usable_method(spec, i));
  }
}

static void check_limits(job_rank *self, allsum_comm *comm) {
  for (size_t is_dense = 0; is_dense < 2; is_dense++) {
    trial_spec spec = {.dtype = ALLSUM_BFLOAT16,
                       .tokens = 1,
                       .hidden = 8,
                       .moe = moe_form(4 + is_dense, scaled(65536, 300))};
    check_trial(self, comm, spec);
    spec.hidden = ALLSUM_MAX_NORM_HIDDEN;
    spec.moe.top_k = 2;
    check_trial(self, comm, spec);
  }
}

static void fill_no_experts_on_rank_1(const trial_spec *spec, operand which, int rank, void *values,
                                      size_t count) {
  (void)spec;
  if (which == MOE_INDICES && rank == 1) memset(values, 0xFF, count * sizeof(int32_t));
}

static void check_rank_that_no_token_chose(job_rank *self, allsum_comm *comm) {
  for (size_t i = 0; i < 4; i++) {
    trial_spec spec = {.dtype = float_dtype(i),
                       .fusion = LLAMA,
                       .tokens = 3,
                       .hidden = 256,
                       .seed = i,
                       .moe = moe_form(6, 2),
                       .fill = fill_no_experts_on_rank_1};
    trial *t = trial_new(comm, self->stream, with_usable_method(spec, i));
    if (self->rank == 1) {
      t->args.input = NULL;
      t->moe.rows = 0;
    }
    check_call(t, self->stream);
    trial_free(t);
  }
}

// Each token's terms are expert rows 0 to 2, which hold one value each, on rank 0 alone.
typedef struct {
  float experts[3];
  int32_t indices[3];
  float weights[3];
  float routed_scale;
  float answer;
} known_case;

static const known_case *current;

static void fill_known(const trial_spec *spec, operand which, int rank, void *values,
                       size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (which == MOE_INDICES) ((int32_t *)values)[i] = rank ? -1 : current->indices[i % 3];
    if (which == MOE_WEIGHTS) ref_set(ALLSUM_FLOAT32, values, i, current->weights[i % 3]);
    if (which == INPUT) ref_set(spec->dtype, values, i, current->experts[i / spec->hidden % 3]);
  }
}

static void check_known_answers(job_rank *self, allsum_comm *comm) {
  static const known_case cases[] = {
      // Rounding each step to bf16 would give 256.
      {{256, 1, 1}, {0, 1, 2}, {1, 1, 1}, 1, 258},
      // The terms are added in order, in fp32.
      {{0x1p24F, 1, -0x1p24F}, {0, 1, 2}, {1, 1, 1}, 1, 0},
      {{0x1p24F, 1, -0x1p24F}, {0, 2, 1}, {1, 1, 1}, 1, 1},
      // A product is not rounded before it is added.
      {{3, 3, 0}, {0, 1, 2}, {-1, 1 + 0x1p-23F, 0}, 1, 0x3p-23F},
      // A skipped term is not multiplied by zero, and an unused row is not read.
      {{NAN, 2, INFINITY}, {-1, 1, -1}, {NAN, 3, INFINITY}, 0.5F, 3},
      // The total starts at +0, and no shared expert leaves its sign alone.
      {{1, 1, 1}, {-1, -1, -1}, {1, 1, 1}, 1, 0.0F},
      {{1, 1, 1}, {-1, -1, -1}, {1, 1, 1}, -1, -0.0F},
      {{INFINITY, 1, 1}, {0, 1, 2}, {-1, 1, 1}, 1, -INFINITY},
      {{INFINITY, 1, 1}, {0, 1, 2}, {0, 1, 1}, 1, NAN},
  };
  for (size_t i = 0; i < 2 * COUNT(cases); i++) {
    current = &cases[i / 2];
    trial_spec spec = {
        .dtype = ALLSUM_BFLOAT16,
        .tokens = 2,
        .hidden = 64,
        .misalignment = i % 2,
        .moe = {.top_k = 3, .weighting = WEIGHTED_IN_FP32, .routed_scale = current->routed_scale},
        .fill = fill_known};
    trial *t = run_trial(self, comm, with_usable_method(spec, i + i / 6));
    float result = trial_result(t, OUTPUT, 1, 63);
    CHECKF(ref_first_difference(ALLSUM_FLOAT32, &result, &current->answer, 1) == 1,
           "case %zu gave %a", i / 2, (double)result);
    trial_free(t);
  }
}

COMM_TEST(moe, every_form_is_exact, 3) {
  check_every_form_and_method(self, comm);
  check_layouts(self, comm);
  check_limits(self, comm);
  check_rank_that_no_token_chose(self, comm);
  check_known_answers(self, comm);
}

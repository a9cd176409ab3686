// Every quantised format and layout, byte for byte.
#include "tests/harness/harness.h"

static const unsigned fusions[] = {LLAMA, PRE_POST, BIASED | WITH_FP32_WEIGHTS | WITH_GEMMA_OFFSET,
                                   NORM};

// The counts of the factors share few divisors, so that each form meets each value of the others.
static void check_every_form_and_method(job_rank *self, allsum_comm *comm) {
  for (size_t i = 0; i < (size_t)QUANT_FORMS * METHODS; i++) {
    size_t form = i / METHODS;
    trial_spec spec = {.dtype = float_dtype(i),
                       .fusion = fusions[i / 2 % COUNT(fusions)],
                       .tokens = i % 7 == 3 ? scaled(70, 5) : 1 + i / 3 % 3,
                       .hidden = i % 11 == 5 ? scaled(7168, 2304) : 640,
                       .quant = quant_form(form)};
    spec.quant.without_output = (i / 2 + form) % 3 == 0;
    check_trial(self, comm, with_usable_method(spec, i));
  }
}

// One rank takes the fallback kernel, and the other a specialised one.
static void check_misalignment_and_strides(job_rank *self, allsum_comm *comm) {
  for (size_t i = 0; i < (size_t)QUANT_FORMS * 3; i++) {
    trial_spec spec = {.dtype = float_dtype(i + i / 3),
                       .fusion = LLAMA,
                       .aliasing = (aliasing)(i / 2 % ALIASINGS),
                       .tokens = 3,
                       .hidden = 384,
                       .quant = quant_form(i / 3)};
    if (self->rank == 1) {
      spec.misalignment = i % 3 == 1 ? 0 : 1 + i / 3 % 4;
      spec.padding = i % 3 == 0 ? 0 : i % 2 ? 3 : 16;
    }
    check_trial(self, comm, with_method(spec, (int)(i + i / 6) % STAGED_METHODS));
  }
}

// From one group to five, which leaves every count of spare bytes in a word.
static void check_narrow_rows(job_rank *self, allsum_comm *comm) {
  static const size_t odd_widths[] = {1, 7, 33, 1001, 2880};
  for (size_t i = 0; i < (size_t)QUANT_FORMS * 5; i++) {
    trial_quant quant = quant_form(i / 5);
    size_t group = quant.format == ALLSUM_NVFP4 ? 16 : quant.group;
    trial_spec spec = {.dtype = float_dtype(i),
                       .fusion = LLAMA,
                       .tokens = 2,
                       .hidden = group ? group * (1 + i % 5) : odd_widths[i % 5],
                       .quant = quant};
    check_trial(self, comm, with_method(spec, (int)i % 4));
  }
}

static void check_swizzle_beyond_one_tile(job_rank *self, allsum_comm *comm) {
  static const size_t tokens[] = {128, 129, 161, 257};
  for (size_t i = 0; i < scaled(24, 4); i++) {
    bool is_nvfp4 = (i + i / 4) % 2;
    trial_spec spec = {.dtype = float_dtype(i),
                       .fusion = LLAMA,
                       .tokens = tokens[i % 4],
                       .hidden = is_nvfp4 ? 80 : 160,
                       .quant = {.format = is_nvfp4 ? ALLSUM_NVFP4 : ALLSUM_FP8_PER_GROUP_UE8M0,
                                 .layout = ALLSUM_SWIZZLED_128X4,
                                 .group = is_nvfp4 ? 0 : 32}};
    check_trial(self, comm, with_usable_method(spec, i));
  }
}

static void check_widest_row(job_rank *self, allsum_comm *comm) {
  for (size_t form = 0; form < scaled(QUANT_FORMS, 3); form++) {
    trial_spec spec = {.dtype = float_dtype(form + 1),
                       .fusion = LLAMA,
                       .tokens = scaled(3, 1),
                       .hidden = ALLSUM_MAX_NORM_HIDDEN,
                       .quant = quant_form(form)};
    check_trial(self, comm, with_method(spec, (int)form % 4));
  }
}

// A replay must read the scale on the device again.
static void check_replays(job_rank *self, allsum_comm *comm) {
  for (size_t form = 0; form < 3; form++) {
    trial_spec spec = {.dtype = ALLSUM_BFLOAT16,
                       .fusion = LLAMA,
                       .pdl = ALLSUM_PDL,
                       .tokens = 2,
                       .hidden = 512,
                       .quant = quant_form(form)};
    trial *t = trial_new(comm, self->stream, spec);
    CUgraphExec graph = capture_trial(t, self->stream);
    for (uint64_t seed = 1; seed < 3; seed++) {
      trial_reseed(t, seed, self->stream);
      CU_CHECK(GraphLaunch, graph, self->stream);
      check_result(t, self->stream);
    }
    CU_CHECK(GraphExecDestroy, graph);
    trial_free(t);
  }
}

COMM_TEST(quant, every_format_and_layout_is_exact, 2) {
  check_every_form_and_method(self, comm);
  check_misalignment_and_strides(self, comm);
  check_narrow_rows(self, comm);
  check_swizzle_beyond_one_tile(self, comm);
  check_widest_row(self, comm);
  check_replays(self, comm);
}

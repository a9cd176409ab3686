// Values that other all-reduce kernels have got wrong. Each case also states its answer outright.
#include <math.h>

#include "tests/harness/harness.h"

static void fill_with(allsum_dtype dtype, void *values, size_t count, float value) {
  for (size_t i = 0; i < count; i++) ref_set(dtype, values, i, value);
}

// Runs the trial under every method. `answer` gives each element of one result.
static void check_answer(job_rank *self, allsum_comm *comm, trial_spec spec, operand which,
                         float (*answer)(size_t row, size_t column)) {
  for (int method = 0; method < METHODS; method++) {
    trial *t = run_trial(self, comm, with_method(spec, method));
    for (size_t i = 0; i < spec.tokens * spec.hidden; i++) {
      size_t row = i / spec.hidden;
      size_t column = i % spec.hidden;
      float result = trial_result(t, which, row, column);
      CHECKF(result == answer(row, column) && !signbit(result) == !signbit(answer(row, column)),
             "%s: [%zu][%zu] is %a", trial_describe(&t->spec), row, column, (double)result);
    }
    trial_free(t);
  }
}

// Rank 0 holds each pattern in the even lanes, then in the odd ones, then in both. The last rank
// holds the same with the sign flipped in every other word, which gives inf - inf.
static void fill_patterns(const trial_spec *spec, operand which, int rank, void *values,
                          size_t count) {
  (void)spec, (void)which;
  uint32_t *words = values;
  for (size_t i = 0; i < count / 2; i++) {
    static const uint32_t lanes[] = {1, 1 << 16, 1 << 16 | 1};
    uint32_t word = (uint32_t)(i % 65536) * lanes[i / 65536];
    words[i] = rank == 0 ? word : rank == 1 ? 0x80008000 : word ^ (i % 2 ? 0 : 0x80008000);
  }
}

static void fill_words(const trial_spec *spec, operand which, int rank, void *values,
                       size_t count) {
  static const uint32_t words[] = {0x80000000, 0x80000001, 0xFFFFFFFF, 0xFFFFFFFE, 0x7F800000,
                                   0xFF800000, 0x00000001, 0x7F7FFFFF, 0x00000000};
  (void)spec, (void)which;
  size_t period = rank == 0 ? 1 : rank == 1 ? COUNT(words) : COUNT(words) * COUNT(words);
  for (size_t i = 0; i < count; i++) ((uint32_t *)values)[i] = words[i / period % COUNT(words)];
}

COMM_TESTS(numerics, no_value_is_taken_for_the_sentinel, 2, 3) {
  for (int method = 0; method < (int)scaled(METHODS, 2); method++) {
    trial_spec spec = {.tokens = 6, .hidden = 65536, .fill = fill_patterns};
    for (spec.dtype = ALLSUM_FLOAT16; spec.dtype <= ALLSUM_BFLOAT16; spec.dtype++) {
      check_trial(self, comm, with_method(spec, method));
    }
  }
  check_every_method(
      self, comm,
      (trial_spec){.dtype = ALLSUM_FLOAT32, .tokens = 1, .hidden = 1024, .fill = fill_words});
}

// The simulator has time for one column in every 31, which still meets each warp and lane.
static size_t spike_column(size_t row) { return 2879 - row * scaled(1, 31); }

static void fill_spikes(const trial_spec *spec, operand which, int rank, void *values,
                        size_t count) {
  fill_with(spec->dtype, values, count, which == WEIGHT ? 1.0F : 0.0F);
  for (size_t row = 0; which == INPUT && rank == 0 && row < spec->tokens; row++) {
    ref_set(spec->dtype, values, row * spec->hidden + spike_column(row), 8.0F);
  }
}

// 8 / sqrt(64 / 2880 + 1e-6) is 53.664, and 53.75 in bf16.
static float spike(size_t row, size_t column) {
  return column == spike_column(row) ? 53.75F : 0.0F;
}

COMM_TEST(numerics, norm_counts_every_column, 2) {
  trial_spec spec = {
      .dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .hidden = 2880, .fill = fill_spikes};
  spec.tokens = scaled(2880, 93);
  check_answer(self, comm, spec, OUTPUT, spike);
  spec.tokens = 1;  // spread over a cluster
  check_answer(self, comm, spec, OUTPUT, spike);
}

static void fill_256_and_1(const trial_spec *spec, operand which, int rank, void *values,
                           size_t count) {
  fill_with(spec->dtype, values, count, which == INPUT && rank == 0 ? 256.0F : 1.0F);
}

static float always_256(size_t row, size_t column) { return (void)row, (void)column, 256.0F; }

COMM_TEST(numerics, sum_is_rounded_before_the_residual, 2) {
  trial_spec spec = {.dtype = ALLSUM_BFLOAT16,
                     .fusion = LLAMA,
                     .tokens = 2,
                     .hidden = 1024,
                     .fill = fill_256_and_1};
  check_answer(self, comm, spec, RESIDUAL_OUT, always_256);
}

static float alternating(size_t row, size_t column) { return (void)row, column % 2 ? 0.25F : 1.5F; }

static void fill_ones(const trial_spec *spec, operand which, int rank, void *values, size_t count) {
  if (which == INPUT) fill_with(spec->dtype, values, count, rank == 0 ? 1.0F : 0.0F);
  for (size_t i = 0; which == WEIGHT && i < count; i++)
    ref_set(ALLSUM_FLOAT32, values, i, alternating(0, i));
}

COMM_TEST(numerics, fp32_weights_are_read_as_fp32, 2) {
  trial_spec spec = {.dtype = ALLSUM_BFLOAT16,
                     .fusion = NORM | WITH_WEIGHT | WITH_FP32_WEIGHTS,
                     .tokens = 2,
                     .hidden = 1024,
                     .fill = fill_ones};
  check_answer(self, comm, spec, OUTPUT, alternating);
}

// Rows of NaN, of infinity, of zeros and of subnormals, among ordinary ones that must stay right.
static void fill_special_rows(const trial_spec *spec, operand which, int rank, void *values,
                              size_t count) {
  (void)count;
  if (which != INPUT && which != RESIDUAL) return;
  float tiny = spec->dtype == ALLSUM_FLOAT16 ? 0x1p-20F : 0x1p-130F;
  ref_set(spec->dtype, values, spec->hidden + 5, rank == 1 ? NAN : 1.0F);
  ref_set(spec->dtype, values, 3 * spec->hidden - 1, INFINITY);
  for (size_t i = 0; i < spec->hidden; i++) {
    ref_set(spec->dtype, values, 4 * spec->hidden + i, i % 2 ? 0.0F : -0.0F);
    ref_set(spec->dtype, values, 5 * spec->hidden + i, tiny * (float)((int)(i % 7) - 3));
  }
}

COMM_TEST(numerics, special_rows_stay_in_their_row, 3) {
  trial_spec spec = {.fusion = LLAMA, .tokens = 7, .hidden = 520, .fill = fill_special_rows};
  for (spec.dtype = ALLSUM_FLOAT16; spec.dtype <= ALLSUM_FLOAT32; spec.dtype++) {
    check_every_method(self, comm, spec);
  }
}

static void fill_minus_zero(const trial_spec *spec, operand which, int rank, void *values,
                            size_t count) {
  (void)which, (void)rank;
  fill_with(spec->dtype, values, count, -0.0F);
}

static float minus_zero(size_t row, size_t column) { return (void)row, (void)column, -0.0F; }

COMM_TEST(numerics, minus_zero_keeps_its_sign, 3) {
  trial_spec spec = {.dtype = ALLSUM_FLOAT16, .tokens = 1, .hidden = 1024, .fill = fill_minus_zero};
  check_answer(self, comm, spec, OUTPUT, minus_zero);
}

// In any order but the ranks', a 1 survives.
static void fill_cancelling(const trial_spec *spec, operand which, int rank, void *values,
                            size_t count) {
  static const float terms[] = {0x1p24F, 1, 1, -0x1p24F};
  (void)which;
  fill_with(spec->dtype, values, count, terms[rank]);
}

static float zero(size_t row, size_t column) { return (void)row, (void)column, 0.0F; }

COMM_TEST(numerics, ranks_are_summed_in_order, 4) {
  trial_spec spec = {.hidden = 512, .fill = fill_cancelling};
  for (spec.tokens = 1; spec.tokens <= scaled(2048, 8); spec.tokens *= 2) {
    spec.dtype = spec.tokens & 0x555 ? ALLSUM_FLOAT32 : ALLSUM_BFLOAT16;
    check_answer(self, comm, spec, OUTPUT, zero);
  }
}

// The last row holds the same values at every batch size.
static void fill_same_last_row(const trial_spec *spec, operand which, int rank, void *values,
                               size_t count) {
  char *last_row = (char *)values + (count - spec->hidden) * ref_element_bytes(spec->dtype);
  ref_fill_random(spec->dtype, last_row, spec->hidden, (uint64_t)rank * OPERANDS + which);
}

COMM_TEST(numerics, bits_do_not_depend_on_the_batch, 4) {
  trial_spec spec = {.dtype = ALLSUM_FLOAT32,
                     .fusion = PRE_POST,
                     .tokens = 1,
                     .hidden = 2880,
                     .fill = fill_same_last_row};
  trial *alone = run_trial(self, comm, spec);
  for (spec.tokens = 1; spec.tokens <= scaled(1100, 13); spec.tokens = 3 * spec.tokens + 1) {
    for (int method = 0; method < 6; method++) {
      trial *t = run_trial(self, comm, with_method(spec, method));
      for (size_t i = 0; i < spec.hidden; i++) {
        CHECK(trial_result(t, OUTPUT, spec.tokens - 1, i) == trial_result(alone, OUTPUT, 0, i));
      }
      trial_free(t);
    }
  }
  trial_free(alone);
}

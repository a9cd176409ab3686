// Compressed transport: the same bits as the reference, and no more error than the format has.
#include <math.h>
#include <stdio.h>

#include "tests/harness/harness.h"
#include "tests/harness/textbook.h"

static const trial_spec formats[] = {
    {.dtype = ALLSUM_FLOAT16, .compression = ALLSUM_COMPRESS_FP8},
    {.dtype = ALLSUM_BFLOAT16, .compression = ALLSUM_COMPRESS_FP8},
    {.dtype = ALLSUM_FLOAT32, .compression = ALLSUM_COMPRESS_FP8},
    {.dtype = ALLSUM_FLOAT32, .compression = ALLSUM_COMPRESS_BF16}};

static void check_every_format_and_method(job_rank *self, allsum_comm *comm) {
  for (size_t i = 0; i < COUNT(formats) * 2 * METHODS; i++) {
    trial_spec spec = formats[i / METHODS / 2];
    spec.fusion = i / METHODS % 2 ? LLAMA : PLAIN;
    spec.aliasing = (aliasing)(i / 3 % ALIASINGS);
    spec.tokens = i % 7 == 3 ? scaled(100, 7) : 1 + i % 3;
    spec.hidden = i % 11 == 5 ? scaled(8192, 2304) : 520;
    check_trial(self, comm, with_usable_method(spec, i));
  }
}

// With these widths, blocks that are counted from each row differ from those of the whole message.
static void check_partial_blocks(job_rank *self, allsum_comm *comm) {
  static const size_t hiddens[] = {1, 5, 13, 1001, 258};
  for (size_t i = 0; i < COUNT(formats) * COUNT(hiddens) * 3; i++) {
    trial_spec spec = formats[i % COUNT(formats)];
    spec.tokens = 3;
    spec.hidden = hiddens[i % COUNT(hiddens)];
    spec.fusion = i % 3 == 1 ? PRE_POST : PLAIN;
    if (i % 3 == 2) spec.moe = moe_form(i / 3, 2);
    spec.misalignment = self->rank == 1 ? i / 2 % 3 : 0;
    spec.padding = self->rank == 0 && i % 7 < 3 ? 3 : 0;
    check_trial(self, comm, with_method(spec, (int)(i / 3) % STAGED_METHODS));
  }
}

// Blocks at every exponent, with values far below their largest, and special values among them.
static void fill_extremes(const trial_spec *spec, operand which, int rank, void *values,
                          size_t count) {
  (void)which;
  bool is_half = spec->dtype == ALLSUM_FLOAT16;
  const float specials[] = {NAN, INFINITY, -INFINITY, -0.0F, is_half ? 65504 : 0x1.FEp127F, 0};
  for (size_t i = 0; i < count; i++) {
    int block = (int)(i / 8);
    int exponent = (is_half ? block % 44 - 27 : block % 280 - 151) - (int)(i % 4 * (i / 8 % 7));
    float value = ldexpf(ref_get(spec->dtype, values, i), exponent);
    if (i % 67 == (size_t)rank) value = specials[i / 67 % COUNT(specials)];
    if (block % 31 == 30) value = i % 2 ? 0.0F : -0.0F;
    ref_set(spec->dtype, values, i, value);
  }
}

static void check_extremes(job_rank *self, allsum_comm *comm) {
  for (size_t i = 0; i < COUNT(formats) * 4; i++) {
    trial_spec spec = formats[i / 4];
    spec.tokens = 1;
    spec.hidden = scaled(100000, 4480);
    spec.fill = fill_extremes;
    check_trial(self, comm, with_method(spec, (int)i % 4));
  }
}

// ---- The error ----------------------------------------------------------------------------------

static double uniform(uint64_t *state) {
  *state = *state * 6364136223846793005 + 1442695040888963407;
  return ((double)(*state >> 11) + 0.5) * 0x1p-53;
}

// The same on both back ends, whatever the trial's seed.
static void fill_gaussian(const trial_spec *spec, operand which, int rank, void *values,
                          size_t count) {
  (void)which;
  uint64_t state = 0x9E3779B97F4A7C15 * ((uint64_t)rank + 1);
  for (size_t i = 0; i < count; i++) {
    double radius = sqrt(-2 * log(uniform(&state)));
    ref_set(spec->dtype, values, i, (float)(radius * cos(2 * M_PI * uniform(&state))));
  }
}

// The most that Q changes a value, in a block with nothing above `amax`. e4m3 is off by 2^-4 of the
// value, or by 2^-10 of a scale that is at most amax / 128. The result is then rounded to the
// dtype.
static double most_loss(const trial_spec *spec, double magnitude, double amax) {
  if (spec->compression == ALLSUM_COMPRESS_BF16)
    return textbook_rounding(ALLSUM_BFLOAT16, magnitude);
  double loss = fmax(0x1p-4 * magnitude, 0x1p-17 * amax);
  return loss + textbook_rounding(spec->dtype, magnitude + loss);
}

typedef struct {
  double exact, bound;
} estimate;

// `largest` bounds every term, and so the largest value of any block.
static estimate estimate_sum(const trial *t, size_t index, double largest) {
  const trial_spec *spec = &t->spec;
  estimate sum = {0, 0};
  for (int rank = 0; rank < t->size; rank++) {
    double term = ref_get(spec->dtype, t->inputs[rank], index);
    sum.exact += term;
    sum.bound += most_loss(spec, fabs(term), largest);
    sum.bound += textbook_rounding(ALLSUM_FLOAT32, fabs(sum.exact) + sum.bound);
  }
  sum.bound += textbook_rounding(spec->dtype, fabs(sum.exact) + sum.bound);
  sum.bound += most_loss(spec, fabs(sum.exact) + sum.bound, 2 * largest * t->size);
  return sum;
}

// A rounding error is spread evenly over one step, so its rms is at most the format's relative
// error over root 3. Independent errors add in squares: once for all the terms, once for the sum.
static double most_rms_error(const trial_spec *spec) {
  double of_format = spec->compression == ALLSUM_COMPRESS_BF16 ? 0x1p-8 : 0x1p-4;
  return sqrt((2 * of_format * of_format + pow(textbook_rounding(spec->dtype, 1), 2)) / 3);
}

static void measure_error(job_rank *self, allsum_comm *comm, trial_spec spec) {
  enum { SAMPLES = 1 << 14 };
  spec.tokens = 1;
  spec.hidden = SAMPLES;
  spec.algorithm = ALLSUM_TWO_SHOT;
  spec.fill = fill_gaussian;
  trial *t = run_trial(self, comm, spec);
  double largest = 0;
  for (int rank = 0; rank < t->size; rank++) {
    largest = fmax(largest, ref_amax(spec.dtype, t->inputs[rank], 0, SAMPLES));
  }
  double squares = 0;
  double error_squares = 0;
  double worst = 0;
  for (size_t i = 0; i < SAMPLES; i++) {
    estimate sum = estimate_sum(t, i, largest);
    double error = fabs(trial_result(t, OUTPUT, 0, i) - sum.exact);
    CHECKF(error <= sum.bound, "%s: element %zu is off by %g, more than %g", trial_describe(&spec),
           i, error, sum.bound);
    squares += sum.exact * sum.exact;
    error_squares += error * error;
    worst = fmax(worst, error);
  }
  double rms_error = sqrt(error_squares / squares);
  if (self->rank == 0) {
    (void)fprintf(
        stderr, "%s as %s on %d ranks: rms error %.2f%%, largest %.2f%% of the sum's rms\n",
        ref_dtype_name(spec.dtype), spec.compression == ALLSUM_COMPRESS_FP8 ? "fp8" : "bf16",
        t->size, 100 * rms_error, 100 * worst / sqrt(squares / SAMPLES));
  }
  CHECK(rms_error <= most_rms_error(&spec));
  trial_free(t);
}

COMM_TEST(compression, is_exact_and_loses_little_on_2_ranks, 2) {
  check_every_format_and_method(self, comm);
  check_partial_blocks(self, comm);
  check_extremes(self, comm);
  for (size_t i = 0; i < COUNT(formats); i++) measure_error(self, comm, formats[i]);
}

COMM_TEST(compression, loses_little_on_8_ranks, 8) {
  for (size_t i = 0; i < COUNT(formats); i++) measure_error(self, comm, formats[i]);
}

// The values that quantisers get wrong. Most cases also state their answer outright.
#include <math.h>

#include "support/reference/minifloat.h"
#include "tests/harness/harness.h"

enum { HIDDEN = 640, SMALLEST_GROUP = 16 };

// ---- Chosen values of y -------------------------------------------------------------------------

static float chosen_y[HIDDEN];

// A row of 1024s normalises to exactly 1, so row 0 of y is the weights, and row 1 their negatives.
static void fill_chosen(const trial_spec *spec, operand which, int rank, void *values,
                        size_t count) {
  for (size_t i = 0; i < count; i++) {
    float input = rank > 0 ? 0.0F : i < HIDDEN ? 1024.0F : -1024.0F;
    ref_set(spec->dtype, values, i, which == WEIGHT ? chosen_y[i] : input);
  }
}

static trial *quantise_chosen(job_rank *self, allsum_comm *comm, allsum_dtype dtype,
                              trial_quant quant) {
  static size_t calls;
  trial_spec spec = {.dtype = dtype,
                     .fusion = NORM | WITH_WEIGHT,
                     .tokens = 2,
                     .hidden = HIDDEN,
                     .misalignment = (size_t)self->rank,
                     .quant = quant,
                     .fill = fill_chosen};
  return run_trial(self, comm, with_method(spec, (int)(calls++ % 4)));
}

// The next value of the dtype above or below a positive one.
static float neighbour(allsum_dtype dtype, float value, int direction) {
  if (dtype == ALLSUM_FLOAT32) return nextafterf(value, (float)direction * INFINITY);
  uint16_t bits = 0;
  ref_set(dtype, &bits, 0, value);
  bits = (uint16_t)(bits + direction);
  return ref_get(dtype, &bits, 0);
}

// Every group leads with the largest code times `scale`, which makes that its scale. Then comes
// each code's value, and the tie above it with both of its neighbours.
static void check_boundaries(job_rank *self, allsum_comm *comm, allsum_dtype dtype,
                             trial_quant quant, float scale) {
  bool is_nvfp4 = quant.format == ALLSUM_NVFP4;
  float (*value_of)(uint8_t) = is_nvfp4 ? ref_from_e2m1 : ref_from_e4m3;
  uint8_t largest = is_nvfp4 ? 7 : 126;
  uint8_t wanted[HIDDEN];
  for (size_t i = 0, n = 0; i < HIDDEN; i++) {
    uint8_t code = (uint8_t)(n / 4 % largest);
    float tie = (value_of(code) + value_of(code + 1)) / 2 * scale;
    const float values[] = {value_of(code) * scale, neighbour(dtype, tie, -1), tie,
                            neighbour(dtype, tie, 1)};
    const uint8_t codes[] = {code, code, code + code % 2, code + 1};
    bool leads = i % SMALLEST_GROUP == 0;
    chosen_y[i] = leads ? value_of(largest) * scale : values[n % 4];
    wanted[i] = leads ? largest : codes[n++ % 4];
  }
  trial *t = quantise_chosen(self, comm, dtype, quant);
  ref_quantised q = trial_quantised(t, t->after);
  for (size_t i = 0; i < HIDDEN; i++) {
    CHECKF(ref_code(&q, 0, i) == wanted[i] &&
               ref_code(&q, 1, i) == (wanted[i] | (is_nvfp4 ? REF_E2M1_SIGN : REF_E4M3_SIGN)),
           "%s: %a became %#x", trial_describe(&t->spec), (double)chosen_y[i], ref_code(&q, 0, i));
  }
  trial_free(t);
}

// Scales of 3 and 7 tell a division from a product with the reciprocal.
static void check_all_boundaries(job_rank *self, allsum_comm *comm, allsum_dtype dtype) {
  check_boundaries(self, comm, dtype, (trial_quant){.format = ALLSUM_FP8_STATIC, .scale = 4}, 4);
  check_boundaries(self, comm, dtype, (trial_quant){.format = ALLSUM_NVFP4, .scale = 8}, 2);
  check_boundaries(self, comm, dtype,
                   (trial_quant){.format = ALLSUM_FP8_PER_GROUP_UE8M0, .group = 32}, 0.5F);
  for (int scale = 1; scale <= 7; scale = 2 * scale + 1) {
    check_boundaries(self, comm, dtype, (trial_quant){.format = ALLSUM_FP8_PER_TOKEN},
                     (float)scale);
    check_boundaries(self, comm, dtype, (trial_quant){.format = ALLSUM_FP8_PER_GROUP, .group = 64},
                     (float)scale);
  }
}

static void check_scale_bytes(trial *t, const uint8_t *wanted, size_t count) {
  for (size_t group = 0; group < count; group++) {
    float byte = trial_result(t, QUANT_SCALES, 0, group);
    CHECKF(byte == wanted[group], "%s: scale %zu is %g, not %d", trial_describe(&t->spec), group,
           (double)byte, wanted[group]);
  }
  trial_free(t);
}

// A group's largest value goes to another lane each time.
static void choose_amaxes(const float *amaxes, size_t count, size_t group) {
  memset(chosen_y, 0, sizeof chosen_y);
  for (size_t g = 0; g < count; g++) chosen_y[g * group + g * 5 % group] = amaxes[g];
}

static void check_byte_scales(job_rank *self, allsum_comm *comm, allsum_dtype dtype) {
  const float for_ue8m0[] = {
      448, neighbour(dtype, 448, 1), neighbour(dtype, 448, -1), 224, 1, 0, INFINITY, NAN};
  choose_amaxes(for_ue8m0, COUNT(for_ue8m0), 32);
  trial_quant ue8m0 = {.format = ALLSUM_FP8_PER_GROUP_UE8M0, .group = 32};
  check_scale_bytes(quantise_chosen(self, comm, dtype, ue8m0),
                    (const uint8_t[]){127, 128, 127, 126, 119, 94, 0xFF, 0xFF}, COUNT(for_ue8m0));

  const float for_nvfp4[] = {6,     6 * 1.0625F, 6 * 1.1875F, 6 * 0x1p-10F, 6 * 0x3p-10F,
                             60000, 0,           INFINITY,    NAN};
  choose_amaxes(for_nvfp4, COUNT(for_nvfp4), 16);
  trial_quant nvfp4 = {.format = ALLSUM_NVFP4, .scale = 1};
  check_scale_bytes(quantise_chosen(self, comm, dtype, nvfp4),
                    (const uint8_t[]){0x38, 0x38, 0x3A, 0, 2, 0x7E, 0, 0x7F, 0x7F},
                    COUNT(for_nvfp4));
}

static void check_static_saturation(job_rank *self, allsum_comm *comm, allsum_dtype dtype) {
  static const float values[] = {448, 464, 480, 60000, INFINITY, NAN, 0, 0x1p-12F};
  static const uint8_t wanted[][COUNT(values)] = {{0x7E, 0x7E, 0x7E, 0x7E, 0x7E, 0x7F, 0, 0},
                                                  {0xFE, 0xFE, 0xFE, 0xFE, 0xFE, 0x7F, 0x80, 0x80}};
  memcpy(chosen_y, values, sizeof values);
  trial *t =
      quantise_chosen(self, comm, dtype, (trial_quant){.format = ALLSUM_FP8_STATIC, .scale = 1});
  ref_quantised q = trial_quantised(t, t->after);
  for (size_t row = 0; row < 2; row++) {
    for (size_t i = 0; i < COUNT(values); i++) CHECK(ref_code(&q, row, i) == wanted[row][i]);
  }
  trial_free(t);
}

static const trial_quant formats[] = {{.format = ALLSUM_FP8_STATIC},
                                      {.format = ALLSUM_FP8_PER_TOKEN},
                                      {.format = ALLSUM_FP8_PER_GROUP, .group = 32},
                                      {.format = ALLSUM_FP8_PER_GROUP_UE8M0, .group = 128},
                                      {.format = ALLSUM_NVFP4}};

// From below the least subnormal to overflow, past the floor of each scale.
static void check_every_exponent(job_rank *self, allsum_comm *comm, allsum_dtype dtype) {
  int range = dtype == ALLSUM_FLOAT16 ? 20 : 130;
  for (int top = -range; top <= range; top += (int)scaled(10, 20)) {
    ref_fill_random(ALLSUM_FLOAT32, chosen_y, HIDDEN, (uint64_t)top);
    for (int i = 0; i < HIDDEN; i++) chosen_y[i] = ldexpf(chosen_y[i], top - i / 32 - i % 4 * 3);
    for (size_t i = 0; i < COUNT(formats); i++) {
      trial_free(quantise_chosen(self, comm, dtype, formats[i]));
    }
  }
}

// ---- Rows of zeros, NaN, infinity and outliers --------------------------------------------------

enum { ZERO_ROW, NAN_ROW, INFINITE_ROW, OUTLIER_ROW, PLAIN_ROW, ROWS };

static void fill_hard_rows(const trial_spec *spec, operand which, int rank, void *values,
                           size_t count) {
  (void)count;
  if (which != INPUT && which != RESIDUAL) return;
  for (size_t i = 0; i < HIDDEN; i++) ref_set(spec->dtype, values, ZERO_ROW * HIDDEN + i, 0);
  if (which != INPUT || rank != 1) return;
  ref_set(spec->dtype, values, NAN_ROW * HIDDEN + 77, -NAN);
  ref_set(spec->dtype, values, INFINITE_ROW * HIDDEN + 300, -INFINITY);
  ref_set(spec->dtype, values, OUTLIER_ROW * HIDDEN + 639, 30000);
}

// e4m3 is off by 2^-4 of a value, or by 2^-10 of the scale among its subnormals; a scale is at most
// twice amax / 448. e2m1 is off by a quarter of the value or of the step, which is amax / 6 after a
// rounding to e4m3. If that was downwards, the largest values lose up to six times its error.
static double most_error(const trial_quant *quant, double y, double amax) {
  if (quant->format == ALLSUM_NVFP4) {
    double subnormal_error = 0x1p-10 / quant->scale;
    double step = amax / 6 * (1 + 0x1p-4) + subnormal_error;
    return fmax(fmax(fabs(y), step) / 4, 6 * subnormal_error);
  }
  double scale = quant->format == ALLSUM_FP8_STATIC ? quant->scale : 2 * amax / 448;
  return fmax(0x1p-4 * fabs(y), 0x1p-10 * scale);
}

static void check_dequantised(trial *t, size_t row) {
  ref_quantised q = trial_quantised(t, t->after);
  size_t group = ref_group_size(&q);
  for (size_t first = 0; first < HIDDEN; first += group) {
    double amax = ref_amax(t->spec.dtype, t->values[OUTPUT], row * HIDDEN + first, group);
    for (size_t i = first; i < first + group; i++) {
      double y = trial_result(t, OUTPUT, row, i);
      CHECKF(fabs(ref_dequantise(&q, row, i) - y) <= most_error(&t->spec.quant, y, amax),
             "%s: [%zu][%zu] is %g, for %g", trial_describe(&t->spec), row, i,
             ref_dequantise(&q, row, i), y);
    }
  }
}

static void check_hard_rows(job_rank *self, allsum_comm *comm) {
  for (size_t form = 0; form < QUANT_FORMS; form++) {
    trial_spec spec = {.dtype = float_dtype(form + form / 3),
                       .fusion = LLAMA,
                       .tokens = ROWS,
                       .hidden = HIDDEN,
                       .quant = quant_form(form),
                       .fill = fill_hard_rows};
    // Nothing saturates, since no value exceeds the root of HIDDEN.
    spec.quant.scale = spec.quant.format == ALLSUM_NVFP4 ? 448 * 6 / 26.0F : 26.0F / 448;
    trial *t = run_trial(self, comm, with_usable_method(spec, form));
    ref_quantised q = trial_quantised(t, t->after);
    for (size_t i = 0; i < HIDDEN; i++) {
      CHECK(ref_dequantise(&q, ZERO_ROW, i) == 0 && isnan(ref_dequantise(&q, NAN_ROW, i)));
    }
    CHECK(isnan(ref_dequantise(&q, INFINITE_ROW, 300)));
    check_dequantised(t, OUTLIER_ROW);
    check_dequantised(t, PLAIN_ROW);
    trial_free(t);
  }
}

COMM_TEST(quant, ties_extremes_and_nans_get_the_right_codes, 2) {
  for (allsum_dtype dtype = ALLSUM_FLOAT16; dtype <= ALLSUM_FLOAT32; dtype++) {
    check_all_boundaries(self, comm, dtype);
    check_byte_scales(self, comm, dtype);
    check_static_saturation(self, comm, dtype);
    check_every_exponent(self, comm, dtype);
  }
  check_hard_rows(self, comm);
}

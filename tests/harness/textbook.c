#include "tests/harness/textbook.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// An exact value, and the most that the computed one can differ from it.
typedef struct {
  double value, error;
} bounded;

static const double FP32_ROUNDING = 0x1p-24;

double textbook_rounding(allsum_dtype dtype, double value) {
  if (dtype == ALLSUM_FLOAT16) return fmax(0x1p-11 * fabs(value), 0x1p-25);
  return fmax((dtype == ALLSUM_BFLOAT16 ? 0x1p-8 : FP32_ROUNDING) * fabs(value), 0x1p-134);
}

static bounded rounded(allsum_dtype dtype, double value, double error) {
  return (bounded){value, error + textbook_rounding(dtype, fabs(value) + error)};
}

static bounded sum_of_ranks(const trial *t, size_t index) {
  double sum = 0;
  double magnitudes = 0;
  for (int rank = 0; rank < t->size; rank++) {
    double term = ref_get(t->spec.dtype, t->inputs[rank], index);
    sum += term;
    magnitudes += fabs(term);
  }
  return rounded(t->spec.dtype, sum, t->size * FP32_ROUNDING * magnitudes);
}

static void add(const trial *t, bounded *row, operand which, size_t first) {
  for (size_t i = 0; t->values[which] && i < t->spec.hidden; i++) {
    double term = ref_get(t->spec.dtype, t->values[which], first + i);
    row[i] = rounded(t->spec.dtype, row[i].value + term, row[i].error);
  }
}

// By the triangle inequality the root mean square moves by at most that of the errors. Its own
// arithmetic has 8 + 13 + 2 roundings under the root, which halves them, and 4 follow: under 16.
static void normalise(const trial *t, bounded *row, operand weight) {
  double hidden = (double)t->spec.hidden;
  double squares = 0;
  double error_squares = 0;
  for (size_t i = 0; i < t->spec.hidden; i++) {
    squares += row[i].value * row[i].value;
    error_squares += row[i].error * row[i].error;
  }
  double rms = sqrt(squares / hidden + t->norm.eps);
  double drift = sqrt(error_squares / hidden);
  for (size_t i = 0; i < t->spec.hidden; i++) {
    double factor = t->values[weight] ? (double)t->norm.weight_offset +
                                            ref_get(t->places[weight].dtype, t->values[weight], i)
                                      : 1;
    double value = row[i].value / rms * factor;
    double error = fabs(factor) * (row[i].error + fabs(row[i].value) * drift / rms) / (rms - drift);
    row[i] = rounded(t->spec.dtype, value, error + 16 * FP32_ROUNDING * (fabs(value) + error));
  }
}

static bool is_within(const trial *t, const bounded *row, operand which, size_t token) {
  for (size_t i = 0; t->places[which].exists && i < t->spec.hidden; i++) {
    double result = trial_result(t, which, token, i);
    if (fabs(result - row[i].value) <= row[i].error) continue;
    (void)fprintf(stderr, "%s: [%zu][%zu] is %g, further than %g from the textbook's %g\n",
                  trial_describe(&t->spec), token, i, result, row[i].error, row[i].value);
    return false;
  }
  return true;
}

bool textbook_allows(const trial *t, size_t row) {
  size_t first = row * t->spec.hidden;
  bounded *values = test_malloc(t->spec.hidden * sizeof *values);
  for (size_t i = 0; i < t->spec.hidden; i++) values[i] = sum_of_ranks(t, first + i);
  add(t, values, BIAS, 0);
  if (t->spec.fusion & WITH_PRE_NORM) normalise(t, values, PRE_WEIGHT);
  add(t, values, RESIDUAL, first);
  bool allowed = is_within(t, values, RESIDUAL_OUT, row);
  if (t->spec.fusion & NORM) normalise(t, values, WEIGHT);
  allowed = allowed && is_within(t, values, OUTPUT, row);
  free(values);
  return allowed;
}

// A trial's data, and the reference's results for it.
#include <stdlib.h>
#include <string.h>

#include "support/reference/compression.h"
#include "support/reference/moe.h"
#include "tests/harness/trial_internal.h"

enum { GUARD = 0x5A };

// One in eight is -1.
static void draw_indices(const trial_spec *spec, int32_t *indices, size_t count, uint64_t state) {
  size_t rows = trial_shape(spec, INPUT).rows;
  for (size_t i = 0; i < count; i++) {
    state = (state ^ state >> 29) * 6364136223846793005 + 1442695040888963407;
    indices[i] = state >> 61 ? (int32_t)((state >> 24) % rows) : -1;
  }
}

// It fits values up to about 2, so a few of them saturate.
static float quant_scale(const trial_spec *spec) {
  if (spec->quant.scale != 0) return spec->quant.scale;
  float amax = 1.7F + (float)(spec->seed % 7) / 10;
  return spec->quant.format == ALLSUM_NVFP4 ? 448 * 6 / amax : amax / 448;
}

// NULL if the operand does not exist.
static void *generate(const trial_spec *spec, operand which, int rank) {
  trial_place shape = trial_shape(spec, which);
  if (!shape.exists) return NULL;
  size_t count = shape.rows * shape.columns;
  uint64_t seed = (spec->seed * OPERANDS + which) * ALLSUM_MAX_RANKS + (uint64_t)rank;
  void *values = test_malloc(count * shape.element);
  if (which == QUANT_SCALE) {
    *(float *)values = quant_scale(spec);
    return values;
  }
  if (which == MOE_INDICES) {
    draw_indices(spec, values, count, seed);
  } else {
    ref_fill_random(shape.dtype, values, count, seed);
  }
  if (spec->fill) spec->fill(spec, which, rank, values, count);
  return values;
}

static bool differs_by_rank(operand which) {
  return which == INPUT || (which >= MOE_SHARED && which <= MOE_INDICES);
}

static void put(const trial *t, char *image, operand which, const char *values) {
  const trial_place *place = &t->places[which];
  size_t row_bytes = trial_row_bytes(place);
  for (size_t row = place->held.first; row < place->held.first + place->held.count; row++) {
    memcpy(image + trial_row_offset(place, row), values + row * row_bytes, row_bytes);
  }
}

static size_t message_bytes(const trial_spec *spec) {
  return spec->tokens * spec->hidden * ref_element_bytes(spec->dtype);
}

// Returns what `rank` adds to the sum. This rank's operands go into the image.
static void *contribute(trial *t, int rank) {
  trial_spec spec = trial_spec_on(&t->spec, rank);
  void *operands[OPERANDS] = {0};
  for (operand which = 0; which < OUTPUT; which++) {
    if (!differs_by_rank(which)) continue;
    operands[which] = generate(&spec, which, rank);
    if (operands[which] && rank == t->rank) put(t, t->before, which, operands[which]);
  }
  if (!spec.moe.top_k) return operands[INPUT];
  void *x = test_malloc(message_bytes(&spec));
  allsum_moe moe = trial_moe_with(&spec, operands);
  ref_combine_experts(spec.dtype, spec.tokens, spec.hidden, operands[INPUT], &moe, x);
  for (operand which = 0; which < OUTPUT; which++) free(operands[which]);
  return x;
}

static void round_trip(const trial_spec *spec, void *values) {
  size_t rows = (spec->fusion & NORM) || spec->moe.top_k ? spec->tokens : 1;
  ref_round_trip(spec->compression, spec->dtype, rows, spec->tokens * spec->hidden / rows, values);
}

static void sum_ranks(const trial *t, void *sum) {
  const trial_spec *spec = &t->spec;
  void *sent[ALLSUM_MAX_RANKS] = {0};
  for (int rank = 0; spec->compression && rank < t->size; rank++) {
    sent[rank] = memcpy(test_malloc(message_bytes(spec)), t->inputs[rank], message_bytes(spec));
    round_trip(spec, sent[rank]);
  }
  ref_sum(spec->dtype, t->size, (const void *const *)(spec->compression ? sent : t->inputs),
          spec->tokens * spec->hidden, sum);
  if (spec->compression) round_trip(spec, sum);
  for (int rank = 0; rank < t->size; rank++) free(sent[rank]);
}

static void predict(trial *t) {
  const trial_spec *spec = &t->spec;
  char *y = t->values[OUTPUT] = test_malloc(message_bytes(spec));
  if (t->places[RESIDUAL_OUT].exists) t->values[RESIDUAL_OUT] = test_malloc(message_bytes(spec));
  sum_ranks(t, y);
  if (spec->fusion & NORM) {
    allsum_norm norm = trial_norm_with(spec, t->values);
    ref_norm(spec->dtype, spec->tokens, spec->hidden, y, &norm, y);
  }
  memcpy(t->expected, t->before, t->bytes);
  put(t, t->expected, OUTPUT, y);
  put(t, t->expected, RESIDUAL_OUT, t->values[RESIDUAL_OUT]);
  if (!spec->quant.format) return;
  ref_quantised q = trial_quantised(t, t->expected);
  size_t first = t->places[QUANT_CODES].held.first * spec->hidden;
  ref_quantise(&q, spec->dtype, y + first * ref_element_bytes(spec->dtype));
}

void trial_make_data(trial *t) {
  trial_free_data(t);
  memset(t->before, GUARD, t->bytes);
  for (int rank = 0; rank < t->size; rank++) t->inputs[rank] = contribute(t, rank);
  for (operand which = 0; which < OUTPUT; which++) {
    if (differs_by_rank(which)) continue;
    t->values[which] = generate(&t->spec, which, 0);
    if (t->values[which]) put(t, t->before, which, t->values[which]);
  }
  predict(t);
}

void trial_free_data(trial *t) {
  for (int rank = 0; rank < t->size; rank++) free(t->inputs[rank]);
  for (operand which = 0; which < OPERANDS; which++) free(t->values[which]);
  memset(t->inputs, 0, sizeof t->inputs);
  memset(t->values, 0, sizeof t->values);
}

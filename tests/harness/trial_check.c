// Comparing a fetched image with what it should be.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/harness/trial_internal.h"

static const char *const operand_names[OPERANDS] = {
    "input",   "residual", "bias",   "weight",       "pre_weight", "shared", "weights",
    "indices", "scale",    "output", "residual_out", "codes",      "scales"};

static float element_of(const trial_place *place, const char *image, size_t row, size_t column) {
  const char *values = image + trial_row_offset(place, row);
  if (place->dtype == ALLSUM_BYTE) return ((const uint8_t *)values)[column];
  if (place->dtype == ALLSUM_INT32) return (float)((const int32_t *)values)[column];
  return ref_get(place->dtype, values, column);
}

float trial_result(const trial *t, operand which, size_t row, size_t column) {
  return element_of(&t->places[which], t->after, row, column);
}

static void report_difference(const trial *t, const char *wanted, size_t byte) {
  (void)fprintf(stderr, "rank %d of %d, %s: ", t->rank, t->size, trial_describe(&t->spec));
  for (operand which = OPERANDS; which-- > 0;) {
    const trial_place *place = &t->places[which];
    if (!place->exists || byte < place->offset) continue;
    size_t row = (byte - place->offset) / place->stride;
    size_t column = (byte - place->offset) % place->stride / place->element;
    if (row - place->held.first >= place->held.count || column >= place->columns) continue;
    (void)fprintf(stderr, "%s[%zu][%zu] is %.9g, not %.9g\n", operand_names[which], row, column,
                  (double)trial_result(t, which, row, column),
                  (double)element_of(place, wanted, row, column));
    return;
  }
  (void)fprintf(stderr, "guard byte %zu was overwritten\n", byte);
}

static bool has_same_bytes(const trial *t, const char *wanted, size_t first) {
  if (memcmp(t->after + first, wanted + first, t->bytes - first) == 0) return true;
  while (t->after[first] == wanted[first]) first++;
  report_difference(t, wanted, first);
  return false;
}

// A NaN may have any payload, except among the codes and scales, which end the image.
bool trial_matches(const trial *t) {
  const trial_place *codes = &t->places[QUANT_CODES];
  size_t element = ref_element_bytes(t->spec.dtype);
  size_t floats = (codes->exists ? codes->offset : t->bytes) / element;
  size_t first = ref_first_difference(t->spec.dtype, t->after, t->expected, floats);
  if (first < floats) report_difference(t, t->expected, first * element);
  return first == floats && has_same_bytes(t, t->expected, floats * element);
}

static void poison(const trial *t, char *image, size_t first, size_t bytes, bool may_be_finished) {
  for (size_t i = first; i < first + bytes; i++) {
    bool is_finished = may_be_finished && t->after[i] == t->expected[i];
    image[i] = (char)(is_finished ? t->expected[i] : 0xFF);
  }
}

// Their padding may hold anything.
static void poison_scales(const trial *t, char *image, size_t first_lost_row) {
  const trial_place *place = &t->places[QUANT_SCALES];
  ref_quantised q = trial_quantised(t, image);
  memcpy(image + place->offset, t->after + place->offset, trial_row_bytes(place));
  for (size_t row = 0; row < q.rows; row++) {
    for (size_t group = 0; group < ref_groups(&q); group++) {
      poison(t, image, place->offset + ref_scale_offset(&q, row, group), ref_scale_bytes(&q),
             t->places[QUANT_CODES].held.first + row < first_lost_row);
    }
  }
}

bool trial_is_poisoned_from(const trial *t, size_t first_lost_row) {
  char *wanted = memcpy(test_malloc(t->bytes), t->before, t->bytes);
  for (operand which = OUTPUT; which < QUANT_SCALES; which++) {
    const trial_place *place = &t->places[which];
    for (size_t row = place->held.first; row < place->held.first + place->held.count; row++) {
      poison(t, wanted, trial_row_offset(place, row), trial_row_bytes(place), row < first_lost_row);
    }
  }
  if (t->places[QUANT_SCALES].exists) poison_scales(t, wanted, first_lost_row);
  bool is_poisoned = has_same_bytes(t, wanted, 0);
  free(wanted);
  return is_poisoned;
}

bool trial_is_poisoned(const trial *t) { return trial_is_poisoned_from(t, 0); }

// What the files of a trial share.
#pragma once

#include "tests/harness/trial.h"

// The spec as `rank` sees it.
trial_spec trial_spec_on(const trial_spec *spec, int rank);

// An operand's type and size, whether or not it exists, with no position yet.
trial_place trial_shape(const trial_spec *spec, operand which);

// Sets `places` and `bytes`.
void trial_lay_out(trial *t);

// The arguments for dense operands at `pointers`.
allsum_norm trial_norm_with(const trial_spec *spec, void *const *pointers);
allsum_moe trial_moe_with(const trial_spec *spec, void *const *pointers);

// Makes new data from the spec's seed, and both the `before` and the `expected` image.
void trial_make_data(trial *t);
void trial_free_data(trial *t);

static inline size_t trial_row_bytes(const trial_place *place) {
  return place->columns * place->element;
}

static inline size_t trial_row_offset(const trial_place *place, size_t row) {
  return place->offset + row * place->stride;
}

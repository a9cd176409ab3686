#include "tests/harness/trial.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 256, GUARD = 0x5A };

static const char *const operand_names[OPERANDS] = {
    "input", "residual", "bias", "weight", "pre_weight", "output", "residual_out"};

static void *allocate(size_t bytes) {
  void *memory = malloc(bytes);
  if (!memory) abort();
  return memory;
}

static bool is_shared(const trial *t) { return t->spec.mode >= ZERO_COPY; }

static size_t row_bytes(const trial *t, operand which) {
  return t->spec.hidden * ref_element_bytes(t->places[which].dtype);
}

static bool has_operand(unsigned fusion, operand which) {
  static const unsigned needs[OPERANDS] = {[RESIDUAL] = WITH_RESIDUAL,
                                           [BIAS] = WITH_BIAS,
                                           [WEIGHT] = WITH_WEIGHT,
                                           [PRE_WEIGHT] = WITH_WEIGHT | WITH_PRE_NORM,
                                           [RESIDUAL_OUT] = WITH_RESIDUAL_OUT};
  return (fusion & needs[which]) == needs[which];
}

// The operand whose place this one takes, if that exists.
static operand host_of(aliasing how, operand which) {
  static const operand hosts[ALIASINGS][2] = {[APART] = {OUTPUT, RESIDUAL_OUT},
                                              [OUTPUT_OVER_INPUT] = {INPUT, RESIDUAL_OUT},
                                              [RESIDUAL_OVER_ITSELF] = {OUTPUT, RESIDUAL},
                                              [BOTH_IN_PLACE] = {INPUT, RESIDUAL},
                                              [RESIDUAL_OVER_INPUT] = {OUTPUT, INPUT},
                                              [CROSSED] = {RESIDUAL, INPUT}};
  return which >= OUTPUT ? hosts[how][which - OUTPUT] : which;
}

static void lay_out(trial *t) {
  const trial_spec *spec = &t->spec;
  t->bytes = GUARD_BYTES;
  for (operand which = 0; which < OPERANDS; which++) {
    if (!has_operand(spec->fusion, which)) continue;
    trial_place *place = &t->places[which];
    *place = t->places[host_of(spec->aliasing, which)];
    if (place->exists) continue;
    bool is_weight = which == WEIGHT || which == PRE_WEIGHT;
    allsum_dtype dtype =
        is_weight && (spec->fusion & WITH_FP32_WEIGHTS) ? ALLSUM_FLOAT32 : spec->dtype;
    size_t element = ref_element_bytes(dtype);
    *place = (trial_place){.exists = true,
                           .dtype = dtype,
                           .offset = t->bytes + spec->misalignment * element,
                           .rows = is_weight || which == BIAS ? 1 : spec->tokens,
                           .stride = (spec->hidden + spec->padding) * element};
    t->bytes = ((place->offset + place->rows * place->stride) / GUARD_BYTES + 2) * GUARD_BYTES;
  }
}

static allsum_norm norm_with(const trial *t, void *const *pointers) {
  unsigned fusion = t->spec.fusion;
  allsum_norm norm = ALLSUM_NORM_INIT;
  norm.flags = (fusion & WITH_PRE_NORM ? ALLSUM_NORM_PRE : 0) |
               (fusion & WITH_FP32_WEIGHTS ? ALLSUM_NORM_FP32_WEIGHTS : 0);
  norm.weight_offset = fusion & WITH_GEMMA_OFFSET ? 1.0F : 0.0F;
  norm.bias = pointers[BIAS];
  norm.weight = pointers[WEIGHT];
  norm.pre_weight = pointers[PRE_WEIGHT];
  norm.residual = pointers[RESIDUAL];
  norm.residual_out = pointers[RESIDUAL_OUT];
  return norm;
}

void trial_aim(trial *t, char *device) {
  static const allsum_transfer transfers[MODES] = {[PUSH] = ALLSUM_PUSH,
                                                   [PULL] = ALLSUM_PULL,
                                                   [COPY_ENGINE] = ALLSUM_COPY_ENGINE,
                                                   [ZERO_COPY] = ALLSUM_PULL,
                                                   [ZERO_COPY_BOTH] = ALLSUM_PULL};
  const trial_spec *spec = &t->spec;
  void *pointers[OPERANDS];
  for (operand which = 0; which < OPERANDS; which++) {
    pointers[which] = t->places[which].exists ? device + t->places[which].offset : NULL;
  }
  size_t stride = spec->padding ? spec->hidden + spec->padding : 0;
  t->args = (allsum_args){.struct_size = sizeof t->args,
                          .dtype = spec->dtype,
                          .algorithm = spec->algorithm,
                          .transfer = transfers[spec->mode],
                          .flags = spec->pdl | (is_shared(t) ? ALLSUM_ZERO_COPY : 0) |
                                   (spec->mode > ZERO_COPY ? ALLSUM_ZERO_COPY_OUTPUT : 0),
                          .tokens = spec->tokens,
                          .hidden = spec->hidden,
                          .input = pointers[INPUT],
                          .input_stride = stride,
                          .output = pointers[OUTPUT],
                          .output_stride = stride};
  t->norm = norm_with(t, pointers);
  t->norm.residual_stride = t->norm.residual_out_stride = stride;
}

static size_t count_of(const trial *t, operand which) {
  return t->places[which].rows * t->spec.hidden;
}

static void generate(const trial *t, operand which, int rank, void *values) {
  uint64_t seed = (t->spec.seed * OPERANDS + which) * ALLSUM_MAX_RANKS + (uint64_t)rank;
  ref_fill_random(t->places[which].dtype, values, count_of(t, which), seed);
  if (t->spec.fill) t->spec.fill(&t->spec, which, rank, values, count_of(t, which));
}

static void put(const trial *t, char *image, operand which, const char *values) {
  const trial_place *place = &t->places[which];
  for (size_t row = 0; row < place->rows; row++) {
    memcpy(image + place->offset + row * place->stride, values + row * row_bytes(t, which),
           row_bytes(t, which));
  }
}

static void predict(trial *t) {
  const trial_spec *spec = &t->spec;
  ref_sum(spec->dtype, t->size, (const void *const *)t->inputs, count_of(t, INPUT),
          t->values[OUTPUT]);
  if (spec->fusion & NORM) {
    allsum_norm norm = norm_with(t, t->values);
    ref_norm(spec->dtype, spec->tokens, spec->hidden, t->values[OUTPUT], &norm, t->values[OUTPUT]);
  }
  memcpy(t->expected, t->before, t->bytes);
  put(t, t->expected, OUTPUT, t->values[OUTPUT]);
  put(t, t->expected, RESIDUAL_OUT, t->values[RESIDUAL_OUT]);
}

void trial_reseed(trial *t, uint64_t seed, CUstream stream) {
  t->spec.seed = seed;
  memset(t->before, GUARD, t->bytes);
  for (int rank = 0; rank < t->size; rank++) generate(t, INPUT, rank, t->inputs[rank]);
  put(t, t->before, INPUT, t->inputs[t->rank]);
  for (operand which = RESIDUAL; which < OUTPUT; which++) {
    if (!t->places[which].exists) continue;
    generate(t, which, 0, t->values[which]);
    put(t, t->before, which, t->values[which]);
  }
  predict(t);
  rig_upload(t->device, t->before, t->bytes, stream);
}

trial *trial_new(allsum_comm *comm, CUstream stream, trial_spec spec) {
  allsum_info info = ALLSUM_INFO_INIT;
  RIG_OK(allsum_comm_info(comm, &info));
  trial *t = allocate(sizeof *t);
  *t = (trial){.spec = spec, .comm = comm, .rank = info.rank, .size = info.size};
  lay_out(t);
  for (int rank = 0; rank < t->size; rank++)
    t->inputs[rank] = allocate(spec.tokens * row_bytes(t, INPUT));
  for (operand which = RESIDUAL; which < OPERANDS; which++) {
    const trial_place *place = &t->places[which];
    if (place->exists) t->values[which] = allocate(place->rows * row_bytes(t, which));
  }
  t->before = allocate(3 * t->bytes);
  t->expected = t->before + t->bytes;
  t->after = t->expected + t->bytes;
  void *device = NULL;
  if (is_shared(t)) RIG_OK(allsum_mem_alloc(comm, t->bytes, &device));
  t->device = device ? device : rig_alloc(t->bytes);
  trial_aim(t, t->device);
  trial_reseed(t, spec.seed, stream);
  return t;
}

void trial_free(trial *t) {
  if (is_shared(t)) {
    RIG_OK(allsum_mem_free(t->comm, t->device));
  } else {
    rig_free(t->device);
  }
  for (int rank = 0; rank < t->size; rank++) free(t->inputs[rank]);
  for (operand which = 0; which < OPERANDS; which++) free(t->values[which]);
  free(t->before);
  free(t);
}

allsum_status trial_call(const trial *t, CUstream stream) {
  if (t->spec.fusion & NORM) return allsum_all_reduce_norm(t->comm, &t->args, &t->norm, stream);
  return allsum_all_reduce(t->comm, &t->args, stream);
}

void trial_fetch(trial *t, CUstream stream) { rig_download(t->after, t->device, t->bytes, stream); }

static float element_of(const trial *t, const char *image, operand which, size_t row,
                        size_t column) {
  const trial_place *place = &t->places[which];
  return ref_get(place->dtype, image + place->offset + row * place->stride, column);
}

float trial_result(const trial *t, operand which, size_t row, size_t column) {
  return element_of(t, t->after, which, row, column);
}

static void report_difference(const trial *t, size_t byte) {
  (void)fprintf(stderr, "rank %d of %d, %s: ", t->rank, t->size, trial_describe(&t->spec));
  for (operand which = OPERANDS; which-- > 0;) {
    const trial_place *place = &t->places[which];
    if (!place->exists || byte < place->offset) continue;
    size_t row = (byte - place->offset) / place->stride;
    size_t column = (byte - place->offset) % place->stride / ref_element_bytes(place->dtype);
    if (row >= place->rows || column >= t->spec.hidden) continue;
    (void)fprintf(stderr, "%s[%zu][%zu] is %a, not %a\n", operand_names[which], row, column,
                  (double)trial_result(t, which, row, column),
                  (double)element_of(t, t->expected, which, row, column));
    return;
  }
  (void)fprintf(stderr, "guard byte %zu was overwritten\n", byte);
}

bool trial_matches(const trial *t) {
  size_t element = ref_element_bytes(t->spec.dtype);
  size_t first = ref_first_difference(t->spec.dtype, t->after, t->expected, t->bytes / element);
  if (first * element < t->bytes) report_difference(t, first * element);
  return first * element == t->bytes;
}

bool trial_is_poisoned(const trial *t) {
  for (operand which = OUTPUT; which < OPERANDS; which++) {
    for (size_t i = 0; i < count_of(t, which); i++) {
      if (isnan(trial_result(t, which, i / t->spec.hidden, i % t->spec.hidden))) continue;
      (void)fprintf(stderr, "rank %d of %d, %s: element %zu of %s is not NaN\n", t->rank, t->size,
                    trial_describe(&t->spec), i, operand_names[which]);
      return false;
    }
  }
  return true;
}

const char *trial_describe(const trial_spec *spec) {
  static const char *const algorithms[] = {"auto", "one-shot", "two-shot"};
  static const char *const modes[MODES] = {
      "auto", "push", "pull", "copy engine", "zero copy", "zero copy both", "zero copy auto"};
  static _Thread_local char text[256];
  (void)snprintf(
      text, sizeof text,
      "%zu x %zu %s, %s %s, fusion %#x, pdl %u, aliasing %d, off by %zu, padding %zu, seed %llu",
      spec->tokens, spec->hidden, ref_dtype_name(spec->dtype), algorithms[spec->algorithm],
      modes[spec->mode], spec->fusion, spec->pdl, (int)spec->aliasing, spec->misalignment,
      spec->padding, (unsigned long long)spec->seed);
  return text;
}

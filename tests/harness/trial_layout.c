// Where a trial's operands lie in its image, and the arguments that point at them.
#include "csrc/base/arithmetic.h"
#include "tests/harness/trial_internal.h"

enum { GUARD_BYTES = 256 };

static bool has_operand(const trial_spec *spec, operand which) {
  unsigned fusion = spec->fusion;
  allsum_format format = spec->quant.format;
  bool has_moe = spec->moe.top_k > 0;
  const bool exists[OPERANDS] = {
      [INPUT] = true,
      [RESIDUAL] = fusion & WITH_RESIDUAL,
      [BIAS] = fusion & WITH_BIAS,
      [WEIGHT] = fusion & WITH_WEIGHT,
      [PRE_WEIGHT] = (fusion & WITH_WEIGHT) && (fusion & WITH_PRE_NORM),
      [MOE_SHARED] = has_moe && spec->moe.has_shared,
      [MOE_WEIGHTS] = has_moe && spec->moe.weighting != UNWEIGHTED,
      [MOE_INDICES] = has_moe && !spec->moe.is_dense,
      [QUANT_SCALE] = format == ALLSUM_FP8_STATIC || format == ALLSUM_NVFP4,
      [OUTPUT] = !spec->quant.without_output,
      [RESIDUAL_OUT] = fusion & WITH_RESIDUAL_OUT,
      [QUANT_CODES] = format != 0,
      [QUANT_SCALES] = format != 0 && format != ALLSUM_FP8_STATIC};
  return exists[which];
}

// With no pointers yet.
static ref_quantised quantised_rows(const trial_spec *spec, size_t rows) {
  ref_quantised q = {ALLSUM_QUANT_INIT, rows, spec->hidden};
  q.quant.format = spec->quant.format;
  q.quant.layout = spec->quant.layout;
  q.quant.group = spec->quant.group;
  if (!spec->padding) return q;
  q.quant.codes_stride = ref_code_row_bytes(&q) + spec->padding;
  if (q.quant.format >= ALLSUM_FP8_PER_GROUP && q.quant.layout != ALLSUM_SWIZZLED_128X4) {
    q.quant.scales_stride = ref_default_scales_stride(&q) + spec->padding;
  }
  return q;
}

// Indices choose among fewer rows than there are terms, so that some rows are used twice.
static size_t input_rows(const trial_spec *spec) {
  if (!spec->moe.top_k) return spec->tokens;
  size_t terms = spec->tokens * spec->moe.top_k;
  return spec->moe.is_dense ? terms : terms / 2 + 1;
}

static trial_place matrix(allsum_dtype dtype, size_t rows, size_t columns) {
  size_t element = ref_element_bytes(dtype);
  return (trial_place){
      .dtype = dtype, .rows = rows, .columns = columns, .element = element, .held = {0, rows}};
}

static trial_place matrix_of(const trial_spec *spec, operand which) {
  ref_quantised q = quantised_rows(spec, spec->tokens);
  size_t terms = spec->tokens * spec->moe.top_k;
  switch (which) {
    case INPUT:
      return matrix(spec->dtype, input_rows(spec), spec->hidden);
    case BIAS:
      return matrix(spec->dtype, 1, spec->hidden);
    case WEIGHT:
    case PRE_WEIGHT:
      return matrix(spec->fusion & WITH_FP32_WEIGHTS ? ALLSUM_FLOAT32 : spec->dtype, 1,
                    spec->hidden);
    case MOE_WEIGHTS:
      return matrix(spec->moe.weighting == WEIGHTED_IN_FP32 ? ALLSUM_FLOAT32 : spec->dtype, 1,
                    terms);
    case MOE_INDICES:
      return matrix(ALLSUM_INT32, 1, terms);
    case QUANT_SCALE:
      return matrix(ALLSUM_FLOAT32, 1, 1);
    case QUANT_CODES:
      return matrix(ALLSUM_BYTE, spec->tokens, ref_code_row_bytes(&q));
    case QUANT_SCALES:
      return matrix(ALLSUM_BYTE, 1, ref_scales_extent(&q));
    default:
      return matrix(spec->dtype, spec->tokens, spec->hidden);
  }
}

trial_place trial_shape(const trial_spec *spec, operand which) {
  if (!has_operand(spec, which)) return (trial_place){0};
  trial_place place = matrix_of(spec, which);
  place.exists = true;
  place.stride = (place.columns + spec->padding) * place.element;
  return place;
}

// The operand whose place this one takes, if that exists.
static operand alias_target(const trial_spec *spec, operand which) {
  static const operand targets[ALIASINGS][2] = {[APART] = {OUTPUT, RESIDUAL_OUT},
                                                [OUTPUT_OVER_INPUT] = {INPUT, RESIDUAL_OUT},
                                                [RESIDUAL_OVER_ITSELF] = {OUTPUT, RESIDUAL},
                                                [BOTH_IN_PLACE] = {INPUT, RESIDUAL},
                                                [RESIDUAL_OVER_INPUT] = {OUTPUT, INPUT},
                                                [CROSSED] = {RESIDUAL, INPUT}};
  if (which != OUTPUT && which != RESIDUAL_OUT) return which;
  operand target = targets[spec->aliasing][which - OUTPUT];
  return target == INPUT && spec->moe.top_k ? MOE_SHARED : target;
}

static size_t alignment_of(const trial *t, operand which) {
  if (which != QUANT_SCALES) return t->places[which].element;
  ref_quantised q = quantised_rows(&t->spec, t->spec.tokens);
  return q.quant.layout == ALLSUM_ROW_MAJOR ? ref_scale_bytes(&q) : 4;
}

static bool is_sharded(const trial_spec *spec, operand which) {
  if (which == RESIDUAL || which == RESIDUAL_OUT) return spec->sharding != REPLICATED;
  return spec->sharding == SCATTERED && (which == OUTPUT || which == QUANT_CODES);
}

// Not by allsum_owned_rows, which is under test.
static allsum_rows owned_rows(const trial *t) {
  size_t tokens = t->spec.tokens;
  size_t share = CEIL_DIV(tokens, (size_t)t->size);
  size_t first = MIN(share * (size_t)t->rank, tokens);
  return (allsum_rows){first, MIN(tokens - first, share)};
}

// Sharded operands get room for all rows, so that every rank has the same offsets for zero copy.
void trial_lay_out(trial *t) {
  trial_spec spec = trial_spec_on(&t->spec, t->rank);
  t->bytes = GUARD_BYTES;
  for (operand which = 0; which < OPERANDS; which++) {
    trial_place target = t->places[alias_target(&spec, which)];
    trial_place *place = &t->places[which];
    *place = trial_shape(&spec, which);
    if (!place->exists) continue;
    if (is_sharded(&spec, which)) place->held = owned_rows(t);
    place->offset =
        target.exists ? target.offset : t->bytes + spec.misalignment * alignment_of(t, which);
    if (target.exists) continue;
    t->bytes = (trial_row_offset(place, place->rows) / GUARD_BYTES + 2) * GUARD_BYTES;
  }
}

static void *pointer_to(const trial *t, char *image, operand which) {
  const trial_place *place = &t->places[which];
  const trial_place *rows = which == QUANT_SCALES ? &t->places[QUANT_CODES] : place;
  if (!place->exists || (rows->held.count == 0 && t->spec.aliasing == APART)) return NULL;
  return image + trial_row_offset(place, place->held.first);
}

allsum_norm trial_norm_with(const trial_spec *spec, void *const *pointers) {
  allsum_norm norm = ALLSUM_NORM_INIT;
  norm.flags = (spec->fusion & WITH_PRE_NORM ? ALLSUM_NORM_PRE : 0) |
               (spec->fusion & WITH_FP32_WEIGHTS ? ALLSUM_NORM_FP32_WEIGHTS : 0) |
               (spec->sharding == SHARDED ? ALLSUM_NORM_SHARDED : 0);
  norm.weight_offset = spec->fusion & WITH_GEMMA_OFFSET ? 1.0F : 0.0F;
  norm.bias = pointers[BIAS];
  norm.weight = pointers[WEIGHT];
  norm.pre_weight = pointers[PRE_WEIGHT];
  norm.residual = pointers[RESIDUAL];
  norm.residual_out = pointers[RESIDUAL_OUT];
  return norm;
}

allsum_moe trial_moe_with(const trial_spec *spec, void *const *pointers) {
  allsum_moe moe = ALLSUM_MOE_INIT;
  moe.flags = spec->moe.weighting == WEIGHTED_IN_FP32 ? ALLSUM_MOE_FP32_WEIGHTS : 0;
  if (spec->moe.routed_scale != 0) moe.routed_scale = spec->moe.routed_scale;
  moe.top_k = spec->moe.top_k;
  moe.rows = spec->moe.is_dense ? 0 : input_rows(spec);
  moe.indices = pointers[MOE_INDICES];
  moe.weights = pointers[MOE_WEIGHTS];
  moe.shared = pointers[MOE_SHARED];
  return moe;
}

ref_quantised trial_quantised(const trial *t, char *image) {
  ref_quantised q = quantised_rows(&t->spec, t->places[QUANT_CODES].held.count);
  q.quant.scale = pointer_to(t, image, QUANT_SCALE);
  q.quant.codes = pointer_to(t, image, QUANT_CODES);
  q.quant.scales = pointer_to(t, image, QUANT_SCALES);
  return q;
}

static unsigned flags_of(const trial_spec *spec) {
  bool shares_output = spec->mode > ZERO_COPY && !spec->quant.without_output;
  return spec->pdl | (spec->mode >= ZERO_COPY ? ALLSUM_ZERO_COPY : 0) |
         (shares_output ? ALLSUM_ZERO_COPY_OUTPUT : 0);
}

void trial_retarget(trial *t, char *device) {
  static const allsum_transfer transfers[MODES] = {[PUSH] = ALLSUM_PUSH,
                                                   [PULL] = ALLSUM_PULL,
                                                   [COPY_ENGINE] = ALLSUM_COPY_ENGINE,
                                                   [ZERO_COPY] = ALLSUM_PULL,
                                                   [ZERO_COPY_BOTH] = ALLSUM_PULL};
  trial_spec spec = trial_spec_on(&t->spec, t->rank);
  void *pointers[OPERANDS];
  for (operand which = 0; which < OPERANDS; which++) pointers[which] = pointer_to(t, device, which);
  size_t stride = spec.padding ? spec.hidden + spec.padding : 0;
  t->args = (allsum_args){.struct_size = sizeof t->args,
                          .dtype = spec.dtype,
                          .algorithm = spec.algorithm,
                          .transfer = transfers[spec.mode],
                          .flags = flags_of(&spec),
                          .tokens = spec.tokens,
                          .hidden = spec.hidden,
                          .input = pointers[INPUT],
                          .input_stride = stride,
                          .output = pointers[OUTPUT],
                          .output_stride = stride,
                          .compression = spec.compression,
                          .moe = spec.moe.top_k ? &t->moe : NULL};
  t->moe = trial_moe_with(&spec, pointers);
  t->quant = trial_quantised(t, device).quant;
  t->norm = trial_norm_with(&spec, pointers);
  t->norm.residual_stride = t->norm.residual_out_stride = t->moe.shared_stride = stride;
  t->norm.quant = spec.quant.format ? &t->quant : NULL;
}

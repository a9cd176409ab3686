// Quantisation, MoE, sharding and compression together, at other rank counts and in chunks.
#include "tests/harness/harness.h"

#define PER_TOKEN {.format = ALLSUM_FP8_PER_TOKEN}
#define ONLY(...) {__VA_ARGS__, .without_output = true}
#define ROUTED {.top_k = 2, .weighting = WEIGHTED_IN_FP32, .has_shared = true, .routed_scale = 2.5F}

static const trial_spec mixtures[] = {
    {.fusion = LLAMA, .quant = PER_TOKEN},
    {.fusion = BIASED, .quant = {ALLSUM_NVFP4, ALLSUM_SWIZZLED_128X4}},
    {.fusion = LLAMA, .quant = ONLY(ALLSUM_FP8_PER_GROUP_UE8M0, ALLSUM_COLUMN_MAJOR, 128)},
    {.fusion = PLAIN, .moe = {.top_k = 2, .is_dense = true, .weighting = WEIGHTED}},
    {.fusion = LLAMA, .moe = ROUTED, .quant = {ALLSUM_FP8_PER_GROUP, ALLSUM_COLUMN_MAJOR, 64}},
    {.fusion = LLAMA, .sharding = SHARDED, .aliasing = BOTH_IN_PLACE},
    {.fusion = LLAMA, .sharding = SHARDED, .quant = ONLY(ALLSUM_FP8_PER_TOKEN)},
    {.fusion = PRE_POST,
     .sharding = SHARDED,
     .moe = ROUTED,
     .quant = ONLY(ALLSUM_NVFP4, ALLSUM_SWIZZLED_128X4)},
    {.fusion = LLAMA,
     .sharding = SHARDED,
     .quant = {ALLSUM_FP8_PER_GROUP, ALLSUM_COLUMN_MAJOR, 32}},
    {.fusion = LLAMA,
     .sharding = SCATTERED,
     .moe = ROUTED,
     .quant = {ALLSUM_FP8_PER_GROUP_UE8M0, ALLSUM_SWIZZLED_128X4, 32}},
    {.fusion = PLAIN, .compression = ALLSUM_COMPRESS_FP8, .aliasing = OUTPUT_OVER_INPUT},
    {.fusion = LLAMA,
     .compression = ALLSUM_COMPRESS_FP8,
     .moe = ROUTED,
     .quant = {ALLSUM_FP8_STATIC}},
    {.fusion = LLAMA, .compression = ALLSUM_COMPRESS_BF16},
};

static trial_spec mixture(size_t number, size_t tokens, size_t hidden) {
  trial_spec spec = mixtures[number % COUNT(mixtures)];
  spec.dtype = spec.compression == ALLSUM_COMPRESS_BF16 ? ALLSUM_FLOAT32 : float_dtype(number);
  spec.tokens = tokens;
  spec.hidden = hidden;
  return spec;
}

// The last round leaves the method to the library.
COMM_TESTS(fusions, are_exact, 1, 8, 11) {
  size_t rounds = scaled(STAGED_METHODS + 1, self->size == 1 ? 5 : 3);
  for (size_t i = 0; i < rounds * COUNT(mixtures); i++) {
    size_t round = i / COUNT(mixtures);
    trial_spec spec = mixture(i, i % 4 == 1 ? (size_t)self->size + 2 : 2, scaled(1152, 384));
    size_t method = i % COUNT(mixtures) + round * scaled(1, 3);
    check_trial(self, comm, round + 1 < rounds ? with_usable_method(spec, method) : spec);
  }
}

// Scales, indices and owned rows are all counted from the call's first row, not from a chunk's.
COMM_TEST_WITH(fusions, beyond_the_workspace_go_in_chunks, 3, .workspace_bytes = 256 << 10) {
  for (size_t i = 0; i < scaled(STAGED_METHODS, 2) * COUNT(mixtures); i++) {
    trial_spec spec = mixture(i, scaled(131, 46), 0);
    spec.hidden = 2304 / ref_element_bytes(spec.dtype) / 128 * 128;
    size_t method = i % COUNT(mixtures) + i / COUNT(mixtures) * scaled(1, 3);
    trial *t = run_trial(self, comm, with_method(spec, (int)(method % STAGED_METHODS)));
    allsum_plan plan = ALLSUM_PLAN_INIT;
    if (spec.sharding != SCATTERED) {
      CHECK_OK(allsum_plan_all_reduce(comm, &t->args, spec.fusion ? &t->norm : NULL, &plan));
      CHECKF(plan.launches > 1, "%s", trial_describe(&t->spec));
    }
    trial_free(t);
  }
}

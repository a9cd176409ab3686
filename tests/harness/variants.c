// A budget of one block lets small inputs reach every depth.
#include "tests/harness/variants.h"

#include <stdio.h>

#include "csrc/plan/variants.h"
#include "tests/harness/collective.h"
#include "tests/harness/harness.h"

// Most of a block at depth 1, with a partial warp.
enum { ROW_BYTES_PER_DEPTH = 6976, WIDE_ROW_BYTES = 8 * ROW_BYTES_PER_DEPTH };

typedef struct {
  job_rank *self;
  allsum_comm *comm;
  variant_observer observe;
  const allsum_variant *variant;
} sweep;

// A call, and the kinds of kernel that it should get where there is a choice.
typedef struct {
  trial_spec spec;
  const char *kind;
  const char *kind_by_parts;
} choice;

static const choice choices[] = {
    {{ALLSUM_FLOAT16, .misalignment = 1}, "fallback", "fallback"},
    {{ALLSUM_BFLOAT16, .misalignment = 1}, "fallback", "fallback"},
    {{ALLSUM_FLOAT32, .misalignment = 1}, "fallback", "fallback"},
    {{ALLSUM_FLOAT16, .fusion = BIASED, .misalignment = 1}, "fallback", "fallback"},
    {{ALLSUM_BFLOAT16, .fusion = BIASED, .misalignment = 1}, "fallback", "fallback"},
    {{ALLSUM_FLOAT32, .fusion = BIASED}, "fallback", "fallback"},
    {{ALLSUM_FLOAT16, .fusion = PLAIN}, "basic", "basic"},
    {{ALLSUM_BFLOAT16, .fusion = PLAIN}, "basic", "basic"},
    {{ALLSUM_FLOAT32, .fusion = PLAIN}, "basic", "basic"},
    {{ALLSUM_FLOAT16, .fusion = LLAMA}, "basic", "all_fusions"},
    {{ALLSUM_BFLOAT16, .fusion = LLAMA}, "basic", "basic"},
    {{ALLSUM_FLOAT32, .fusion = LLAMA}, "basic", "fallback"},
    {{ALLSUM_FLOAT16, .fusion = BIASED}, "all_fusions", "all_fusions"},
    {{ALLSUM_BFLOAT16, .fusion = BIASED}, "all_fusions", "all_fusions"},
    {{ALLSUM_BFLOAT16, .fusion = LLAMA, .moe.top_k = 2}, "moe", "all_fusions"},
    {{ALLSUM_BFLOAT16, .fusion = LLAMA, .quant.format = ALLSUM_FP8_STATIC},
     "fp8_static",
     "fp8_static"},
    {{ALLSUM_BFLOAT16, .fusion = LLAMA, .quant.format = ALLSUM_FP8_PER_TOKEN},
     "fp8_token",
     "all_fusions"},
    {{ALLSUM_BFLOAT16, .fusion = LLAMA, .quant = {ALLSUM_FP8_PER_GROUP, .group = 32}},
     "fp8_group",
     "all_fusions"},
    {{ALLSUM_BFLOAT16, .fusion = LLAMA, .quant = {ALLSUM_FP8_PER_GROUP_UE8M0, .group = 32}},
     "fp8_group",
     "all_fusions"},
    {{ALLSUM_BFLOAT16, .fusion = LLAMA, .quant.format = ALLSUM_NVFP4}, "nvfp4", "all_fusions"},
};

static bool is_by_parts(const allsum_variant *variant) {
  return variant->exchange >= ALLSUM_EXCHANGE_push_parts;
}

static bool is_wide(const allsum_variant *variant) { return variant->depth == ALLSUM_WIDE_DEPTH; }

static size_t hidden_for(const allsum_variant *variant, allsum_dtype dtype) {
  size_t bytes = is_wide(variant) ? WIDE_ROW_BYTES : (size_t)variant->depth * ROW_BYTES_PER_DEPTH;
  return bytes / ref_element_bytes(dtype);
}

static void expect(const sweep *s, bool norm, allsum_dtype dtype, const char *kind) {
  static const char *const dtypes[] = {"", "fp16", "bf16", "fp32", "int32", "int64"};
  char name[80];
  (void)snprintf(name, sizeof name, "allsum_%s_%s_%s_r%d_d%d_%s", s->variant->name,
                 norm ? "rmsnorm" : "plain", dtypes[dtype],
                 strcmp(kind, "fallback") ? s->variant->ranks : ALLSUM_MAX_RANKS, s->variant->depth,
                 kind);
  if (s->observe) s->observe(s->self, name);
}

static void reduce_scatter(const sweep *s, allsum_dtype dtype, allsum_op op, size_t misalignment) {
  bool pushes = s->variant->exchange == ALLSUM_EXCHANGE_push_parts;
  check_collective(s->self, s->comm,
                   (collective_spec){.call = {REF_REDUCE_SCATTER, dtype, op, .tokens = 1,
                                              .hidden = hidden_for(s->variant, dtype)},
                                     .transfer = pushes ? ALLSUM_PUSH : ALLSUM_PULL,
                                     .own.input.misalignment = misalignment});
}

static void call(const sweep *s, trial_spec spec) {
  spec.tokens = 1;
  spec.hidden = hidden_for(s->variant, spec.dtype);
  if (!is_by_parts(s->variant)) {
    check_trial(s->self, s->comm, with_method(spec, (int)s->variant->exchange));
  } else if (spec.fusion == PLAIN) {
    reduce_scatter(s, spec.dtype, ALLSUM_SUM, spec.misalignment);
  } else {
    spec.sharding = SCATTERED;
    spec.mode = s->variant->exchange == ALLSUM_EXCHANGE_push_parts ? PUSH : PULL;
    check_trial(s->self, s->comm, spec);
  }
}

static void call_variant(const sweep *s) {
  bool is_only_fallback = s->variant->ranks == ALLSUM_MAX_RANKS;
  for (const choice *c = choices; c < choices + COUNT(choices); c++) {
    const char *kind = is_by_parts(s->variant) ? c->kind_by_parts : c->kind;
    bool norm = c->spec.fusion != PLAIN;
    if (is_wide(s->variant) && !norm) continue;
    // On the simulator, one call of each fallback kernel is all that there is time for.
    if (is_only_fallback && job_is_simulated() && strcmp(c->kind, "fallback") != 0) continue;
    call(s, c->spec);
    expect(s, norm, c->spec.dtype, is_only_fallback ? "fallback" : kind);
  }
  if (!is_by_parts(s->variant) || is_wide(s->variant)) return;
  for (allsum_dtype dtype = ALLSUM_FLOAT32; dtype <= ALLSUM_INT64; dtype++) {
    reduce_scatter(s, dtype, dtype == ALLSUM_FLOAT32 ? ALLSUM_MAX : ALLSUM_SUM, 0);
    expect(s, false, dtype, "fallback");
  }
}

void call_every_variant(job_rank *self, variant_observer observe) {
  sweep s = {self,
             test_comm_with(self, (test_settings){.max_blocks = 1, .workspace_bytes = 8 << 20}),
             observe, NULL};
  uint64_t in_use[ALLSUM_EXCHANGES] = {0};
  allsum_find_variants(in_use, self->size);
  if (observe) observe(self, NULL);
  for (int i = 0; i < ALLSUM_VARIANTS; i++) {
    s.variant = &allsum_variants[i];
    if (in_use[s.variant->exchange] >> i & 1) call_variant(&s);
  }
  CHECK_OK(allsum_skip(s.comm, self->stream));
  CU_CHECK(StreamSynchronize, self->stream);
  if (observe) observe(self, "allsum_skip_call");
  CHECK_OK(allsum_comm_destroy(s.comm));
}

// Making and describing specs.
#include <stdio.h>

#include "tests/harness/trial_internal.h"

trial_quant quant_form(size_t number) {
  size_t n = number % QUANT_FORMS;
  if (n == 0) return (trial_quant){.format = ALLSUM_FP8_STATIC};
  if (n == 1) return (trial_quant){.format = ALLSUM_FP8_PER_TOKEN};
  if (n < 5) return (trial_quant){.format = ALLSUM_NVFP4, .layout = (allsum_layout)(n - 2)};
  size_t group = (size_t)32 << (n - 5) % 3;
  size_t kind = (n - 5) / 3;  // two layouts of fp32 scales, and then three of bytes
  return (trial_quant){.format = kind < 2 ? ALLSUM_FP8_PER_GROUP : ALLSUM_FP8_PER_GROUP_UE8M0,
                       .layout = (allsum_layout)(kind < 2 ? kind : kind - 2),
                       .group = group};
}

trial_moe moe_form(size_t number, size_t top_k) {
  return (trial_moe){.top_k = top_k,
                     .is_dense = number % 2,
                     .has_shared = number / 2 % 2,
                     .weighting = (weighting)(number / 4 % WEIGHTINGS),
                     .routed_scale = number % 3 ? 0.7F : 0};
}

trial_spec trial_spec_on(const trial_spec *spec, int rank) {
  trial_spec own = *spec;
  if (spec->moe.differs_by_rank && rank > 0) {
    own.moe = moe_form(5 * (size_t)rank, spec->moe.top_k + (size_t)rank % 3);
  }
  return own;
}

const char *trial_describe(const trial_spec *spec) {
  static const char *const algorithms[] = {"auto", "one-shot", "two-shot"};
  static const char *const modes[MODES] = {
      "auto", "push", "pull", "copy engine", "zero copy", "zero copy both", "zero copy auto"};
  static const char *const shardings[] = {"", ", sharded", ", scattered"};
  static const char *const compressions[] = {"", ", sent as fp8", ", sent as bf16"};
  static _Thread_local char text[512];
  char quant[96] = "";
  char moe[96] = "";
  if (spec->quant.format) {
    (void)snprintf(quant, sizeof quant, ", format %d, group %zu, layout %d%s",
                   (int)spec->quant.format, spec->quant.group, (int)spec->quant.layout,
                   spec->quant.without_output ? ", no output" : "");
  }
  if (spec->moe.top_k) {
    (void)snprintf(moe, sizeof moe, ", %zu %s experts, weighting %d%s%s", spec->moe.top_k,
                   spec->moe.is_dense ? "dense" : "indexed", (int)spec->moe.weighting,
                   spec->moe.has_shared ? ", one shared" : "",
                   spec->moe.differs_by_rank ? " on rank 0" : "");
  }
  (void)snprintf(text, sizeof text,
                 "%zu x %zu %s, %s %s, fusion %#x%s%s%s%s, pdl %u, aliasing %d, off by %zu, "
                 "padding %zu, seed %llu",
                 spec->tokens, spec->hidden, ref_dtype_name(spec->dtype),
                 algorithms[spec->algorithm], modes[spec->mode], spec->fusion, quant, moe,
                 shardings[spec->sharding], compressions[spec->compression], spec->pdl,
                 (int)spec->aliasing, spec->misalignment, spec->padding,
                 (unsigned long long)spec->seed);
  return text;
}

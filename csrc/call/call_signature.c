// Collects what the ranks must agree on about a call.
#include <string.h>

#include "csrc/base/hash.h"
#include "csrc/call/call.h"

static uint64_t hash_norm(const allsum_call *call) {
  const allsum_norm *norm = call->norm;
  uint32_t bits[2];
  memcpy(&bits[0], &norm->eps, sizeof(float));
  memcpy(&bits[1], &norm->weight_offset, sizeof(float));
  uint64_t kinds = norm->flags << 2 | (norm->weight ? 2U : 0) | (norm->pre_weight ? 1U : 0);
  if (norm->quant) {
    bool gathers_output =
        call->collective == ALLSUM_ALL_REDUCE && call->owns_rows && call->args->output;
    kinds |= (norm->quant->group << 4 | norm->quant->format << 1 | gathers_output) << 8;
  }
  return allsum_hash(allsum_hash(0, (uint64_t)bits[0] << 32 | bits[1]), kinds);
}

// A rank that owns no rows may have no residual, so a sharded one is left out.
allsum_signature allsum_signature_of(const allsum_call *call, const allsum_launch_plan *plan,
                                     uint64_t number) {
  const allsum_collective_traits *traits = &allsum_traits_of[call->collective];
  const allsum_args *args = call->args;
  const allsum_norm *norm = call->skips_norm ? NULL : call->norm;
  bool has_root = traits->only_root_sends || traits->only_root_receives;
  allsum_call_options chosen = {
      .collective = call->collective & 15U,
      .dtype = args->dtype & 7U,
      .op = traits->reduces ? args->op & 7U : 0,
      .root = has_root ? (unsigned)args->root & 15U : 0,
      .algorithm = plan->method.algorithm & 3U,
      .transfer = plan->method.transfer & 3U,
      .zero_copy = plan->zero_copy,
      .compressed = args->compression != ALLSUM_COMPRESS_NONE,
      .moe = args->moe != NULL,
      .norm = norm != NULL,
      .pre_norm = norm && (norm->flags & ALLSUM_NORM_PRE),
      .bias = norm && norm->bias,
      .residual = norm && norm->residual && !call->owns_rows,
      .sharded = norm && call->owns_rows,
      .quantised = norm && norm->quant,
      .has_rows = call->norm || call->owns_rows,
      .rest = (uint32_t)(call->sharing_digest ^ (norm ? hash_norm(call) : 0)) + args->compression};
  allsum_signature signature = {.number = number, .tokens = args->tokens, .hidden = args->hidden};
  memcpy(&signature.options, &chosen, sizeof chosen);
  return signature;
}

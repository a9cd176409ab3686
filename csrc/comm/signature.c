#include "csrc/comm/signature.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "csrc/ipc/hash.h"

typedef struct {
  unsigned collective : 4;
  unsigned dtype : 3;
  unsigned op : 3;
  unsigned root : 4;
  unsigned algorithm : 2;
  unsigned transfer : 2;
  unsigned zero_copy : 1;
  unsigned compressed : 1;
  unsigned moe : 1;
  unsigned norm : 1;
  unsigned pre_norm : 1;
  unsigned bias : 1;
  unsigned residual : 1;
  unsigned sharded : 1;
  unsigned quantised : 1;
  unsigned has_rows : 1;  // or else only the number of elements matters
  unsigned unused : 4;
  uint32_t rest;  // a hash of the weights' kind, eps, weight_offset, formats and shared buffers
} options;

_Static_assert(sizeof(options) == sizeof(uint64_t), "options fill their field of the signature");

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
allsum_signature allsum_sign(const allsum_call *call, const allsum_route *route, uint64_t number) {
  const allsum_traits *traits = &allsum_traits_of[call->collective];
  const allsum_args *args = call->args;
  const allsum_norm *norm = call->skips_norm ? NULL : call->norm;
  bool has_root = traits->only_root_sends || traits->only_root_receives;
  options chosen = {
      .collective = call->collective & 15U,
      .dtype = args->dtype & 7U,
      .op = traits->reduces ? args->op & 7U : 0,
      .root = has_root ? (unsigned)args->root & 15U : 0,
      .algorithm = route->method.algorithm & 3U,
      .transfer = route->method.transfer & 3U,
      .zero_copy = route->zero_copy,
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

uint32_t allsum_digest(const allsum_signature *signature) {
  options chosen;
  memcpy(&chosen, &signature->options, sizeof chosen);
  uint64_t shape = allsum_hash(allsum_hash(0, signature->tokens * signature->hidden),
                               chosen.has_rows ? signature->hidden : 0);
  return (uint32_t)allsum_hash(shape, signature->options);
}

// A peer's record is not trusted to hold valid fields.
allsum_description allsum_describe(const allsum_signature *signature) {
  static const char *const dtypes[8] = {"?",     "fp16",  "bf16",  "fp32",
                                        "int32", "int64", "bytes", "?"};
  static const char *const ops[8] = {"", " prod", " min", " max", " avg", "", "", ""};
  options chosen;
  memcpy(&chosen, &signature->options, sizeof chosen);
  const allsum_traits *traits = &allsum_traits_of[chosen.collective % ALLSUM_COLLECTIVES];
  char root[16] = "";
  if (traits->only_root_sends || traits->only_root_receives) {
    (void)snprintf(root, sizeof root, ", root %u", (unsigned)chosen.root);
  }
  allsum_description description;
  (void)snprintf(description.text, sizeof description.text,
                 "call %" PRIu64 " (%s%s%s%s%s%s%s%s of %" PRIu64 " x %" PRIu64 " %s%s, %s %s%s%s)",
                 signature->number,
                 chosen.norm && chosen.collective == ALLSUM_ALL_REDUCE ? "rmsnorm" : traits->name,
                 ops[chosen.op], chosen.moe ? " + moe" : "", chosen.bias ? " + bias" : "",
                 chosen.pre_norm ? " + pre-norm" : "", chosen.residual ? " + residual" : "",
                 chosen.sharded ? " + sharding" : "", chosen.quantised ? " + quant" : "",
                 signature->tokens, signature->hidden, dtypes[chosen.dtype], root,
                 allsum_algorithm_name((allsum_algorithm)(chosen.algorithm % 3)),
                 allsum_transfer_name((allsum_transfer)chosen.transfer),
                 chosen.zero_copy ? ", zero copy" : "", chosen.compressed ? ", compressed" : "");
  return description;
}

#include "csrc/comm/signature.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "csrc/ipc/hash.h"

typedef struct {
  unsigned dtype : 2;
  unsigned algorithm : 2;
  unsigned transfer : 2;
  unsigned zero_copy : 1;
  unsigned norm : 1;
  unsigned pre_norm : 1;
  unsigned bias : 1;
  unsigned residual : 1;
  unsigned unused : 21;
  uint32_t rest;  // a hash of the weights' kind, eps, weight_offset and the shared buffers' places
} options;

_Static_assert(sizeof(options) == sizeof(uint64_t), "options fill their field of the signature");

static uint64_t hash_norm(const allsum_norm *norm) {
  uint32_t bits[2];
  memcpy(&bits[0], &norm->eps, sizeof(float));
  memcpy(&bits[1], &norm->weight_offset, sizeof(float));
  uint64_t weights = norm->flags << 2 | (norm->weight ? 2U : 0) | (norm->pre_weight ? 1U : 0);
  return allsum_hash((uint64_t)bits[0] << 32 | bits[1], weights);
}

allsum_signature allsum_sign(const allsum_call *call, const allsum_route *route, uint64_t number) {
  const allsum_args *args = call->args;
  const allsum_norm *norm = call->norm;
  options chosen = {.dtype = args->dtype & 3U,
                    .algorithm = route->method.algorithm & 3U,
                    .transfer = route->method.transfer & 3U,
                    .zero_copy = route->zero_copy,
                    .norm = norm != NULL,
                    .pre_norm = norm && (norm->flags & ALLSUM_NORM_PRE),
                    .bias = norm && norm->bias,
                    .residual = norm && norm->residual,
                    .rest = (uint32_t)(call->sharing_digest ^ (norm ? hash_norm(norm) : 0))};
  allsum_signature signature = {.number = number,
                                .tokens = call->request.tokens,
                                .hidden = norm ? args->hidden : args->tokens * args->hidden};
  memcpy(&signature.options, &chosen, sizeof chosen);
  return signature;
}

uint32_t allsum_digest(const allsum_signature *signature) {
  uint64_t shape = allsum_hash(allsum_hash(0, signature->tokens), signature->hidden);
  return (uint32_t)(allsum_hash(shape, signature->options) + signature->number);
}

allsum_description allsum_describe(const allsum_signature *signature) {
  static const char *const dtypes[] = {"?", "fp16", "bf16", "fp32"};
  options chosen;
  memcpy(&chosen, &signature->options, sizeof chosen);
  allsum_description description;
  (void)snprintf(description.text, sizeof description.text,
                 "call %" PRIu64 " (%s%s%s%s of %" PRIu64 " x %" PRIu64 " %s, %s %s%s)",
                 signature->number, chosen.norm ? "rmsnorm" : "all_reduce",
                 chosen.bias ? " + bias" : "", chosen.pre_norm ? " + pre-norm" : "",
                 chosen.residual ? " + residual" : "", signature->tokens, signature->hidden,
                 dtypes[chosen.dtype],
                 allsum_algorithm_name((allsum_algorithm)(chosen.algorithm % 3)),
                 allsum_transfer_name((allsum_transfer)chosen.transfer),
                 chosen.zero_copy ? ", zero copy" : "");
  return description;
}

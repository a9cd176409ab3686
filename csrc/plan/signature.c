#include "csrc/plan/signature.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "csrc/base/hash.h"
#include "csrc/tuning/rules.h"

uint32_t allsum_digest(const allsum_signature *signature) {
  allsum_call_options chosen;
  memcpy(&chosen, &signature->options, sizeof chosen);
  uint64_t shape = allsum_hash(allsum_hash(0, signature->tokens * signature->hidden),
                               chosen.has_rows ? signature->hidden : 0);
  return (uint32_t)allsum_hash(shape, signature->options);
}

// A peer's record is not trusted to hold valid fields.
allsum_description allsum_describe_call(const allsum_signature *signature) {
  static const char *const dtypes[8] = {"?",     "fp16",  "bf16",  "fp32",
                                        "int32", "int64", "bytes", "?"};
  static const char *const ops[8] = {"", " prod", " min", " max", " avg", "", "", ""};
  allsum_call_options chosen;
  memcpy(&chosen, &signature->options, sizeof chosen);
  const allsum_collective_traits *traits =
      &allsum_traits_of[chosen.collective % ALLSUM_COLLECTIVES];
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

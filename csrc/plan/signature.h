// A call's signature is what the ranks must agree on. Kernels compare its digest, and errors show
// it in words.
#pragma once

#include "csrc/kernels/layout.h"
#include "csrc/plan/collective.h"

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
} allsum_call_options;

_Static_assert(sizeof(allsum_call_options) == sizeof(uint64_t),
               "they fill allsum_signature.options");

// Leaves out the number, which differs between ranks that do not capture alike.
uint32_t allsum_digest(const allsum_signature *signature);

typedef struct {
  char text[224];
} allsum_description;

allsum_description allsum_describe_call(const allsum_signature *signature);

// What identifies a call between ranks: in a header as a digest, and in an error as words.
#ifndef ALLSUM_COMM_SIGNATURE_H
#define ALLSUM_COMM_SIGNATURE_H

#include "csrc/comm/call.h"

allsum_signature allsum_sign(const allsum_call *call, const allsum_route *route, uint64_t number);

// Leaves out the number, which differs between ranks that do not capture alike.
uint32_t allsum_digest(const allsum_signature *signature);

typedef struct {
  char text[224];
} allsum_description;

allsum_description allsum_describe(const allsum_signature *signature);

#endif  // ALLSUM_COMM_SIGNATURE_H

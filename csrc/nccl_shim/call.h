// A collective that allsum is to serve.
#ifndef ALLSUM_NCCL_SHIM_CALL_H
#define ALLSUM_NCCL_SHIM_CALL_H

#include "csrc/nccl_shim/comm.h"

typedef struct {
  front_collective collective;
  allsum_args args;
  allsum_stream stream;
} front_call;

nccl_result front_launch(front_comm *comm, const front_call *call);

#endif  // ALLSUM_NCCL_SHIM_CALL_H

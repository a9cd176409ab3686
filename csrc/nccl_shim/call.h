// A collective that allsum is to serve.
#ifndef ALLSUM_NCCL_SHIM_CALL_H
#define ALLSUM_NCCL_SHIM_CALL_H

#include "csrc/nccl_shim/comm.h"

typedef struct {
  shim_collective collective;
  allsum_args args;
  allsum_stream stream;
} shim_call;

nccl_result shim_launch(shim_comm *comm, const shim_call *call);

#endif  // ALLSUM_NCCL_SHIM_CALL_H

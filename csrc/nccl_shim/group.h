// Launches the calls that allsum serves. As in NCCL, a group defers them to its outermost end.
#pragma once

#include "csrc/nccl_shim/comm.h"

typedef struct {
  shim_collective collective;
  allsum_args args;
  allsum_stream stream;
} shim_call;

bool shim_is_in_group(void);

// Launches the call, or defers it if this thread is in a group.
nccl_result shim_submit(shim_comm *comm, const shim_call *call);

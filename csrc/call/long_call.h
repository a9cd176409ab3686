// Calls of more launches than a stream's queue holds, among ranks of one process. The thread may
// have yet to make the call for the next rank, so it must not block behind kernels that wait for
// that rank. Such a call is launched as a graph, which takes one place in the queue.
#pragma once

#include "csrc/call/call.h"

bool allsum_is_long_call(const allsum_communicator *comm, const allsum_launch_plan *plan);

// In place of allsum_launch, on a stream that is not being captured.
allsum_status allsum_launch_long_call(allsum_communicator *comm, const allsum_call *call,
                                      const allsum_launch_plan *plan, CUstream stream);

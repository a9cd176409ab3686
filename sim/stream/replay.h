// Runs a launched graph: each node as soon as its edges allow, so that branches run at once.
#ifndef ALLSUM_SIM_STREAM_REPLAY_H
#define ALLSUM_SIM_STREAM_REPLAY_H

#include "sim/stream/queue.h"

// Works on a SIM_OP_GRAPH. Returns whether it is complete, and sets `*moved` if it got further.
bool sim_advance_replay(const sim_op *launch, bool *moved);

// Frees a destroyed graph's nodes and references, unless a launch still needs them.
void sim_clear_if_unused(CUgraphExec executable);

#endif  // ALLSUM_SIM_STREAM_REPLAY_H

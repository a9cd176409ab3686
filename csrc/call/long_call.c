#include "csrc/call/long_call.h"

#include "csrc/base/arithmetic.h"

// The queue holds about a thousand entries, and a chunk may take several.
enum { MAX_QUEUED_CHUNKS = 128 };

bool allsum_is_long_call(const allsum_communicator *comm, const allsum_launch_plan *plan) {
  return comm->shares_process && comm->nodes.count == 1 &&
         plan->bytes > MAX_QUEUED_CHUNKS * plan->chunk_bytes;
}

// The driver waits for the context's kernels before it grows its memory for graphs. Where ranks
// share the context, the first to call therefore has it grow enough for all.
static void reserve_graph_memory(const allsum_communicator *comm, CUgraph graph, uint64_t chunks) {
  static _Atomic uint64_t capacity;
  uint64_t needed = chunks * (uint64_t)comm->ranks_per_gpu;
  if (needed <= capacity) return;
  capacity = needed;
  CUgraphExec copies[ALLSUM_MAX_RANKS] = {0};
  for (int i = 1; i < comm->ranks_per_gpu; i++) {
    allsum_cu.GraphInstantiateWithFlags(&copies[i], graph, 0);
  }
  for (int i = 1; i < comm->ranks_per_gpu; i++) {
    if (copies[i]) allsum_cu.GraphExecDestroy(copies[i]);
  }
}

// Where ranks share the context, a graph is destroyed only once it has ended, as a full queue would
// have the host wait too. Its memory could otherwise go to a peer's, which would wait for this one.
static allsum_status launch_graph(allsum_communicator *comm, CUgraph graph, uint64_t chunks,
                                  CUstream stream) {
  if (comm->long_call_done && comm->ranks_per_gpu > 1) {
    ALLSUM_TRY(ALLSUM_CU(EventSynchronize, comm->long_call_done));
  }
  allsum_free_long_call(comm);
  ALLSUM_TRY(ALLSUM_CU(EventCreate, &comm->long_call_done, CU_EVENT_DISABLE_TIMING));
  ALLSUM_TRY(ALLSUM_CU(GraphInstantiateWithFlags, &comm->long_call, graph, 0));
  reserve_graph_memory(comm, graph, chunks);
  ALLSUM_TRY(ALLSUM_CU(GraphLaunch, comm->long_call, stream));
  return ALLSUM_CU(EventRecord, comm->long_call_done, stream);
}

allsum_status allsum_launch_long_call(allsum_communicator *comm, const allsum_call *call,
                                      const allsum_launch_plan *plan, CUstream stream) {
  ALLSUM_TRY(ALLSUM_CU(StreamBeginCapture, comm->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  allsum_status status = allsum_launch(comm, call, plan, comm->stream);
  CUgraph graph = NULL;
  CUresult ended = allsum_cu.StreamEndCapture(comm->stream, &graph);
  if (status == ALLSUM_OK) status = allsum_driver_check(ended, "cuStreamEndCapture");
  if (status == ALLSUM_OK) {
    status = launch_graph(comm, graph, CEIL_DIV(plan->bytes, plan->chunk_bytes), stream);
  }
  if (graph) allsum_cu.GraphDestroy(graph);
  return status;
}

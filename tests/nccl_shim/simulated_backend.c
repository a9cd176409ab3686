#include "tests/nccl_shim/simulated_backend.h"

#include <stdlib.h>

#include "csrc/nccl_shim/libraries.h"
#include "tests/nccl_shim/fixture.h"
#include "tests/nccl_shim/stand_in.h"

enum { MOST_GRAPHS = 8, MOST_CALLS = 8 };

// A graph's external events, which a launch waits for first and records last.
typedef struct {
  CUevent waits_for, records;
  CUgraphExec executable;
  char calls[MOST_CALLS + 1];  // their addresses are the nodes; the last is the record's
  int call_count;
} graph_events;

simulated_driver_state simulated_driver;

static rig_driver simulator;
static graph_events graphs[MOST_GRAPHS];
static graph_events *capturing = graphs;

static CUresult get_capture(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                            CUgraph *graph, const CUgraphNode **ends, const CUgraphEdgeData **edges,
                            size_t *count) {
  static CUgraphNode end;
  CHECK(!edges && capturing->call_count < MOST_CALLS);
  if (id) *id = (cuuint64_t)(capturing - graphs);
  if (graph) *graph = (CUgraph)capturing;
  if (ends) {
    end = (CUgraphNode)&capturing->calls[capturing->call_count++];
    *ends = &end;
    *count = 1;
  }
  return simulator.StreamIsCapturing(stream, status);
}

static CUresult wait_event(CUstream stream, CUevent event, unsigned flags) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  RIG_CU(StreamIsCapturing, stream, &status);
  if (flags != CU_EVENT_WAIT_EXTERNAL) {
    simulated_driver.captured_waits += status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return simulator.StreamWaitEvent(stream, event, flags);
  }
  CHECK(status == CU_STREAM_CAPTURE_STATUS_ACTIVE && capturing->call_count == 0);
  capturing->waits_for = event;
  simulated_driver.external_nodes++;
  return CUDA_SUCCESS;
}

static int call_number(CUgraphNode node) { return 1 + (int)((char *)node - capturing->calls); }

static CUresult add_edge(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                         const CUgraphEdgeData *edges, size_t count) {
  CHECK(graph == (CUgraph)capturing && !edges && count == 1);
  CHECK(call_number(*to) == MOST_CALLS + 1 && simulated_driver.records_behind_call == 0);
  simulated_driver.records_behind_call = call_number(*from);
  return CUDA_SUCCESS;
}

static CUresult remove_edge(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                            const CUgraphEdgeData *edges, size_t count) {
  CHECK(simulated_driver.records_behind_call == call_number(*from));
  simulated_driver.records_behind_call = 0;
  add_edge(graph, from, to, edges, count);  // for its checks
  simulated_driver.records_behind_call = 0;
  return CUDA_SUCCESS;
}

static CUresult add_record(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                           CUevent event) {
  *node = (CUgraphNode)&capturing->calls[MOST_CALLS];
  capturing->records = event;
  simulated_driver.external_nodes++;
  simulated_driver.records_behind_call = 0;
  return add_edge(graph, after, node, NULL, count);
}

static CUresult instantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  CUresult result = simulator.GraphInstantiateWithFlags(executable, graph, flags);
  capturing->executable = *executable;
  CHECK(++capturing < graphs + MOST_GRAPHS);
  return result;
}

static CUresult launch_graph(CUgraphExec executable, CUstream stream) {
  const graph_events *graph = graphs;
  while (graph->executable != executable) graph++;
  if (graph->waits_for) RIG_CU(StreamWaitEvent, stream, graph->waits_for, 0);
  CUresult result = simulator.GraphLaunch(executable, stream);
  if (graph->records) RIG_CU(EventRecord, graph->records, stream);
  return result;
}

void *front_driver_symbol(const char *name, int version) {
  if (strcmp(name, "cuStreamGetCaptureInfo") == 0) return (void *)get_capture;
  if (strcmp(name, "cuStreamWaitEvent") == 0) return (void *)wait_event;
  if (strcmp(name, "cuGraphAddEventRecordNode") == 0) return (void *)add_record;
  if (strcmp(name, "cuGraphAddDependencies") == 0) return (void *)add_edge;
  if (strcmp(name, "cuGraphRemoveDependencies") == 0) return (void *)remove_edge;
  return allsum_driver_symbol(name, version);
}

void *front_nccl_symbol(const char *name) { return stand_in_symbol(name); }

bool front_is_nccl_code(const void *address) {
  (void)address;
  return stand_in_is_calling();
}

void backend_before_ranks(void) { stand_in_reset(); }

void backend_on_rank(void) {
  setenv("ALLSUM_WORKSPACE", "1 MiB", 1);
  simulator = rig_cu;
  rig_cu.GraphInstantiateWithFlags = instantiate;
  rig_cu.GraphLaunch = launch_graph;
}

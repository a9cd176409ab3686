// Editing, instantiating and launching graphs, and their user objects.
#include <stdlib.h>

#include "sim/driver/driver.h"
#include "sim/stream/graph.h"

static CUgraphExec all_executables;
static CUuserObject all_objects;

// ---- Editing ------------------------------------------------------------------------------------

CUresult sim_check_nodes(CUgraph graph, const CUgraphNode *nodes, size_t count) {
  SIM_REQUIRE(graph && (nodes || !count), INVALID_VALUE);
  for (size_t i = 0; i < count; i++) {
    SIM_REQUIRE(sim_nodes_contain(&graph->nodes, nodes[i]), INVALID_VALUE);
  }
  return CUDA_SUCCESS;
}

static CUresult add_event_node(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                               size_t count, CUevent event, sim_op_kind kind) {
  SIM_TRY(sim_check_nodes(graph, after, count));
  SIM_TRY(sim_check_event(event));
  sim_op op = {.kind = kind};
  if (kind == SIM_OP_RECORD) op.timestamp = &event->time;
  *node = sim_add_node(graph, sim_new_op(&op, NULL, 0), after, count);
  (*node)->event = event;
  return CUDA_SUCCESS;
}

CUresult cuGraphAddEventWaitNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                 size_t count, CUevent event) {
  SIM_CALL();
  return add_event_node(node, graph, after, count, event, SIM_OP_WAIT);
}

CUresult cuGraphAddEventRecordNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                   size_t count, CUevent event) {
  SIM_CALL();
  return add_event_node(node, graph, after, count, event, SIM_OP_RECORD);
}

static CUresult check_edges(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                            const CUgraphEdgeData *edge_data, size_t count) {
  if (edge_data) sim_fault("edge data is not simulated");
  SIM_TRY(sim_check_nodes(graph, from, count));
  return sim_check_nodes(graph, to, count);
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                const CUgraphEdgeData *edge_data, size_t count) {
  SIM_CALL();
  SIM_TRY(check_edges(graph, from, to, edge_data, count));
  for (size_t i = 0; i < count; i++) {
    SIM_REQUIRE(from[i] != to[i] && !sim_nodes_contain(&from[i]->successors, to[i]), INVALID_VALUE);
    SIM_REQUIRE(!sim_nodes_contain(&from[i]->pdl_successors, to[i]), INVALID_VALUE);
    sim_nodes_add(&from[i]->successors, to[i]);
  }
  return CUDA_SUCCESS;
}

static int count_nodes(const struct CUgraph_st *graph, sim_op_kind kind) {
  int count = 0;
  for (size_t i = 0; i < graph->nodes.count; i++) count += graph->nodes.at[i]->op->kind == kind;
  return count;
}

CUresult cuGraphRemoveDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *edge_data, size_t count) {
  SIM_CALL();
  SIM_TRY(check_edges(graph, from, to, edge_data, count));
  SIM_REQUIRE(!count_nodes(graph, SIM_OP_MAP) && !count_nodes(graph, SIM_OP_UNMAP), NOT_SUPPORTED);
  for (size_t i = 0; i < count; i++) {
    SIM_REQUIRE(sim_nodes_remove(&from[i]->successors, to[i]), INVALID_VALUE);
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  SIM_CALL();
  SIM_REQUIRE(graph, INVALID_VALUE);
  sim_clear_graph(graph);
  free(graph);
  sim_resource_counts.graphs--;
  return CUDA_SUCCESS;
}

// ---- Executable graphs --------------------------------------------------------------------------

CUresult cuGraphInstantiateWithFlags(CUgraphExec *result, CUgraph graph, unsigned long long flags) {
  SIM_CALL();
  SIM_REQUIRE(graph && flags == 0 && !sim_has_cycle(graph), INVALID_VALUE);
  CUgraphExec executable = sim_new(sizeof *executable);
  sim_copy_graph(&executable->graph, graph);
  executable->next = all_executables;
  *result = all_executables = executable;
  sim_resource_counts.graphs++;
  return CUDA_SUCCESS;
}

static CUresult check_executable(CUgraphExec executable) {
  SIM_REQUIRE(executable, INVALID_VALUE);
  if (executable->destroyed) sim_fault("uses a graph that has been destroyed");
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  SIM_CALL();
  SIM_TRY(check_executable(executable));
  executable->destroyed = true;
  sim_clear_if_unused(executable);
  sim_resource_counts.graphs--;
  return CUDA_SUCCESS;
}

// A wait node waits for its event's latest record at the time of the launch.
static sim_op *new_launch(CUgraphExec executable) {
  const sim_nodes *nodes = &executable->graph.nodes;
  sim_position *awaited = sim_new((nodes->count + 1) * sizeof *awaited);
  size_t waits = 0;
  for (size_t i = 0; i < nodes->count; i++) {
    CUgraphNode node = nodes->at[i];
    if (node->event && node->op->kind == SIM_OP_WAIT) awaited[waits++] = node->event->position;
  }
  sim_op op = {.kind = SIM_OP_GRAPH, .graph = {executable, executable->latest_launch}};
  sim_op *launch = sim_new_op(&op, awaited, waits * sizeof *awaited);
  free(awaited);
  return launch;
}

// A record node counts as its event's latest record from the launch on.
static void record_events(const sim_nodes *nodes) {
  for (size_t i = 0; i < nodes->count; i++) {
    CUgraphNode node = nodes->at[i];
    if (!node->event || node->op->kind != SIM_OP_RECORD) continue;
    if (!node->records) node->records = sim_new_stream(NULL);
    node->records->enqueued++;
    node->event->position = sim_end_of(node->records);
    node->event->capture = NULL;
  }
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  SIM_CALL_ON_STREAM(stream);
  SIM_TRY(sim_forbid_in_capture(stream));
  sim_wait_for_room(stream);
  SIM_TRY(check_executable(executable));
  const sim_nodes *nodes = &executable->graph.nodes;
  for (size_t i = 0; i < nodes->count; i++) {
    if (nodes->at[i]->event) SIM_TRY(sim_check_event(nodes->at[i]->event));
  }
  sim_enqueue(stream, new_launch(executable));
  record_events(nodes);
  executable->launches_in_flight++;
  executable->latest_launch = sim_end_of(stream);
  return CUDA_SUCCESS;
}

sim_graph_counts sim_count_graph(CUgraphExec executable) {
  const struct CUgraph_st *graph = &executable->graph;
  sim_graph_counts counts = {.kernels = count_nodes(graph, SIM_OP_KERNEL),
                             .event_waits = count_nodes(graph, SIM_OP_WAIT),
                             .event_records = count_nodes(graph, SIM_OP_RECORD)};
  for (size_t i = 0; i < graph->nodes.count; i++) {
    counts.plain_edges += (int)graph->nodes.at[i]->successors.count;
    counts.pdl_edges += (int)graph->nodes.at[i]->pdl_successors.count;
  }
  return counts;
}

// ---- User objects -------------------------------------------------------------------------------

static void take_from_caller(CUuserObject object, unsigned count) {
  if (count > object->held_by_caller) sim_fault("gives up a user object that it does not hold");
  object->held_by_caller -= count;
}

CUresult cuUserObjectCreate(CUuserObject *object, void *argument, CUhostFn destroy, unsigned count,
                            unsigned flags) {
  SIM_CALL();
  SIM_REQUIRE(destroy && count && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, INVALID_VALUE);
  *object = sim_new(sizeof **object);
  **object = (struct CUuserObject_st){all_objects, destroy, argument, .held_by_caller = count};
  all_objects = *object;
  sim_resource_counts.user_objects++;
  return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
  SIM_CALL();
  SIM_REQUIRE(object && count, INVALID_VALUE);
  take_from_caller(object, count);
  sim_destroy_if_unused(object);
  return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                 unsigned flags) {
  SIM_CALL();
  SIM_REQUIRE(graph && object && count && flags <= CU_GRAPH_USER_OBJECT_MOVE, INVALID_VALUE);
  if (!object->held_by_caller && !object->held_by_graphs) {
    sim_fault("uses a user object that has been destroyed");
  }
  if (flags == CU_GRAPH_USER_OBJECT_MOVE) take_from_caller(object, count);
  sim_add_reference(&graph->references, object);
  return CUDA_SUCCESS;
}

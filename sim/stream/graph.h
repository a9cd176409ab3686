// Graphs: operations and the edges between them. An executable graph is a copy of one.
#pragma once

#include "sim/stream/queue.h"
#include "sim/stream/user_object.h"

struct CUgraphNode_st {
  size_t index;
  sim_op *op;
  const sim_gpu_view *view;
  CUevent event;  // of a wait node or a record node
  bool captured;  // from a stream, as opposed to added by a call on the graph
  sim_nodes successors;
  sim_nodes pdl_successors;  // which may start once this kernel has triggered

  // In an executable graph. Its launches run one at a time, so they share these.
  CUstream records;        // a stream that counts the runs of a record node
  size_t edges_to_start;   // the edges into this node that still hold back its start
  size_t edges_to_finish;  // and those whose source is not yet complete
  bool has_released_pdl_successors;
};

struct CUgraph_st {
  sim_nodes nodes;
  sim_references references;
};

struct CUgraphExec_st {
  CUgraphExec next;  // they are never freed, so that the use of a destroyed one is caught
  struct CUgraph_st graph;
  bool destroyed;
  int launches_in_flight;
  sim_position latest_launch;
  bool is_running;
  sim_nodes started;  // and not yet complete
};

bool sim_nodes_contain(const sim_nodes *set, CUgraphNode node);
void sim_nodes_add(sim_nodes *set, CUgraphNode node);  // unless it is there
void sim_nodes_add_all(sim_nodes *set, const CUgraphNode *nodes, size_t count);
bool sim_nodes_remove(sim_nodes *set, CUgraphNode node);
void sim_nodes_clear(sim_nodes *set);

// Takes over `op`. Between a kernel and a PDL kernel the edge is a PDL edge.
CUgraphNode sim_add_node(CUgraph graph, sim_op *op, const CUgraphNode *after, size_t count);

void sim_copy_graph(CUgraph to, const struct CUgraph_st *from);
void sim_clear_graph(CUgraph graph);

// Sets each node's counts of edges to all that enter it.
void sim_count_edges(CUgraph graph);

bool sim_has_cycle(CUgraph graph);

// Whether a path leads from every captured node to one of `ends`.
bool sim_is_joined(const struct CUgraph_st *graph, const sim_nodes *ends);

// replay.c. Works on a SIM_OP_GRAPH, and returns as sim_run_op does.
bool sim_advance_replay(const sim_op *launch, bool *moved);

// Frees a destroyed graph's nodes and references, unless a launch still needs them.
void sim_clear_if_unused(CUgraphExec executable);

#include "sim/stream/graph.h"

#include <stdlib.h>

// ---- Sets of nodes ------------------------------------------------------------------------------

static size_t position_of(const sim_nodes *set, CUgraphNode node) {
  size_t i = 0;
  while (i < set->count && set->at[i] != node) i++;
  return i;
}

bool sim_nodes_contain(const sim_nodes *set, CUgraphNode node) {
  return position_of(set, node) < set->count;
}

void sim_nodes_add(sim_nodes *set, CUgraphNode node) {
  if (sim_nodes_contain(set, node)) return;
  CUgraphNode *grown = (CUgraphNode *)sim_new((set->count + 1) * sizeof(CUgraphNode));
  for (size_t i = 0; i < set->count; i++) grown[i] = set->at[i];
  free((void *)set->at);
  set->at = grown;
  set->at[set->count++] = node;
}

void sim_nodes_add_all(sim_nodes *set, const CUgraphNode *nodes, size_t count) {
  for (size_t i = 0; i < count; i++) sim_nodes_add(set, nodes[i]);
}

bool sim_nodes_remove(sim_nodes *set, CUgraphNode node) {
  size_t i = position_of(set, node);
  if (i == set->count) return false;
  for (set->count--; i < set->count; i++) set->at[i] = set->at[i + 1];
  return true;
}

void sim_nodes_clear(sim_nodes *set) {
  free((void *)set->at);
  *set = (sim_nodes){0};
}

// ---- Building -----------------------------------------------------------------------------------

CUgraphNode sim_add_node(CUgraph graph, sim_op *op, const CUgraphNode *after, size_t count) {
  CUgraphNode node = sim_new(sizeof *node);
  *node = (struct CUgraphNode_st){.index = graph->nodes.count, .op = op};
  sim_nodes_add(&graph->nodes, node);
  for (size_t i = 0; i < count; i++) {
    bool is_pdl = op->pdl && after[i]->op->kind == SIM_OP_KERNEL;
    sim_nodes_add(is_pdl ? &after[i]->pdl_successors : &after[i]->successors, node);
  }
  return node;
}

static void copy_edges(sim_nodes *to, const sim_nodes *from, const sim_nodes *copies) {
  for (size_t i = 0; i < from->count; i++) sim_nodes_add(to, copies->at[from->at[i]->index]);
}

void sim_copy_graph(CUgraph to, const struct CUgraph_st *from) {
  for (size_t i = 0; i < from->nodes.count; i++) {
    CUgraphNode original = from->nodes.at[i];
    const sim_op *op = original->op;
    CUgraphNode copy = sim_add_node(to, sim_new_op(op, op->payload, op->payload_bytes), NULL, 0);
    copy->view = original->view;
    copy->event = original->event;
  }
  for (size_t i = 0; i < from->nodes.count; i++) {
    copy_edges(&to->nodes.at[i]->successors, &from->nodes.at[i]->successors, &to->nodes);
    copy_edges(&to->nodes.at[i]->pdl_successors, &from->nodes.at[i]->pdl_successors, &to->nodes);
  }
  sim_copy_references(&to->references, &from->references);
}

void sim_clear_graph(CUgraph graph) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    CUgraphNode node = graph->nodes.at[i];
    sim_nodes_clear(&node->successors);
    sim_nodes_clear(&node->pdl_successors);
    free(node->op);
    free(node);
  }
  sim_nodes_clear(&graph->nodes);
  sim_drop_references(&graph->references);
}

// ---- Paths --------------------------------------------------------------------------------------

static size_t successor_count(CUgraphNode node) {
  return node->successors.count + node->pdl_successors.count;
}

static CUgraphNode successor(CUgraphNode node, size_t i) {
  size_t plain = node->successors.count;
  return i < plain ? node->successors.at[i] : node->pdl_successors.at[i - plain];
}

void sim_count_edges(CUgraph graph) {
  const sim_nodes *nodes = &graph->nodes;
  for (size_t i = 0; i < nodes->count; i++) nodes->at[i]->edges_to_start = 0;
  for (size_t i = 0; i < nodes->count; i++) {
    CUgraphNode node = nodes->at[i];
    for (size_t j = 0; j < successor_count(node); j++) successor(node, j)->edges_to_start++;
  }
  for (size_t i = 0; i < nodes->count; i++) {
    nodes->at[i]->edges_to_finish = nodes->at[i]->edges_to_start;
  }
}

// A topological sort reaches every node unless there is a cycle.
bool sim_has_cycle(CUgraph graph) {
  sim_count_edges(graph);
  sim_nodes sorted = {0};
  for (size_t i = 0; i < graph->nodes.count; i++) {
    if (!graph->nodes.at[i]->edges_to_start) sim_nodes_add(&sorted, graph->nodes.at[i]);
  }
  for (size_t i = 0; i < sorted.count; i++) {
    for (size_t j = 0; j < successor_count(sorted.at[i]); j++) {
      CUgraphNode next = successor(sorted.at[i], j);
      if (--next->edges_to_start == 0) sim_nodes_add(&sorted, next);
    }
  }
  bool has_cycle = sorted.count < graph->nodes.count;
  sim_nodes_clear(&sorted);
  return has_cycle;
}

// A captured edge leads to a later node, so one pass from the last node is enough.
bool sim_is_joined(const struct CUgraph_st *graph, const sim_nodes *ends) {
  bool *reaches_end = sim_new(graph->nodes.count + 1);
  bool is_joined = true;
  for (size_t i = graph->nodes.count; i-- > 0;) {
    CUgraphNode node = graph->nodes.at[i];
    reaches_end[i] = sim_nodes_contain(ends, node);
    for (size_t j = 0; j < successor_count(node); j++) {
      reaches_end[i] |= reaches_end[successor(node, j)->index];
    }
    is_joined &= reaches_end[i] || !node->captured;
  }
  free(reaches_end);
  return is_joined;
}

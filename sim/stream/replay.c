// Runs a launched graph: each node as soon as its edges allow, so that branches run at once.
#include "sim/stream/graph.h"

void sim_clear_if_unused(CUgraphExec executable) {
  if (!executable->destroyed || executable->launches_in_flight) return;
  sim_clear_graph(&executable->graph);
  sim_nodes_clear(&executable->started);
}

static void start(CUgraphExec executable, CUgraphNode node) {
  if (node->op->kind == SIM_OP_KERNEL) sim_start_kernel(node->op);
  sim_nodes_add(&executable->started, node);
}

static void release(CUgraphExec executable, const sim_nodes *successors) {
  for (size_t i = 0; i < successors->count; i++) {
    if (--successors->at[i]->edges_to_start == 0) start(executable, successors->at[i]);
  }
}

static void begin(CUgraphExec executable, const sim_position *awaited) {
  const sim_nodes *nodes = &executable->graph.nodes;
  sim_count_edges(&executable->graph);
  for (size_t i = 0; i < nodes->count; i++) {
    CUgraphNode node = nodes->at[i];
    node->has_released_pdl_successors = false;
    if (node->op->kind == SIM_OP_WAIT) node->op->awaited = *awaited++;
    if (!node->edges_to_start) start(executable, node);
  }
  executable->is_running = true;
}

static void finish(CUgraphExec executable, CUgraphNode node) {
  if (node->op->grid) sim_grid_free(node->op->grid);
  node->op->grid = NULL;
  if (node->records) node->records->completed++;
  for (size_t i = 0; i < node->successors.count; i++) node->successors.at[i]->edges_to_finish--;
  for (size_t i = 0; i < node->pdl_successors.count; i++) {
    node->pdl_successors.at[i]->edges_to_finish--;
  }
  sim_nodes_remove(&executable->started, node);
  release(executable, &node->successors);
}

// Returns whether the node is complete.
static bool advance(CUgraphExec executable, CUgraphNode node, bool *moved) {
  const sim_grid *grid = node->op->grid;
  if (grid && !node->has_released_pdl_successors && sim_grid_has_triggered(grid)) {
    node->has_released_pdl_successors = *moved = true;
    release(executable, &node->pdl_successors);
  }
  if (node->edges_to_finish || !sim_run_op(node->view, node->op, moved)) return false;
  finish(executable, node);
  return *moved = true;
}

bool sim_advance_replay(const sim_op *launch, bool *moved) {
  CUgraphExec executable = launch->graph.executable;
  if (!sim_is_reached(launch->graph.previous_launch)) return false;
  if (!executable->is_running) {
    begin(executable, (const sim_position *)launch->payload);
    *moved = true;
  }
  for (size_t i = 0; i < executable->started.count;) {
    if (!advance(executable, executable->started.at[i], moved)) i++;
  }
  if (executable->started.count) return false;
  executable->is_running = false;
  executable->launches_in_flight--;
  sim_clear_if_unused(executable);
  return true;
}

#include "sim/stream/queue.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "sim/gpu/warps.h"
#include "sim/scheduler.h"
#include "sim/stream/graph.h"

static CUstream all_streams;
static CUstream busy_streams;

CUstream sim_new_stream(const sim_gpu_view *view) {
  CUstream stream = sim_new(sizeof *stream);
  stream->view = view;
  stream->id = all_streams ? all_streams->id + 1 : 1;
  stream->next = all_streams;
  return all_streams = stream;
}

CUstream sim_first_stream(void) { return all_streams; }

// ---- The host's side ----------------------------------------------------------------------------

sim_op *sim_new_op(const sim_op *op, const void *payload, size_t bytes) {
  sim_op *copy = sim_new(sizeof *copy + bytes);
  *copy = *op;
  copy->next = NULL;
  copy->payload_bytes = bytes;
  if (bytes) memcpy(copy->payload, payload, bytes);
  return copy;
}

// At the end of the list, since a step may be walking it: a graph's end can queue a destructor.
static void make_busy(CUstream stream) {
  CUstream *link = &busy_streams;
  while (*link) link = &(*link)->next_busy;
  stream->next_busy = NULL;
  *link = stream;
}

static void push(CUstream stream, sim_op *op) {
  if (!stream->first_op) make_busy(stream);
  *(stream->first_op ? &stream->last_op->next : &stream->first_op) = op;
  stream->last_op = op;
  stream->enqueued++;
  sim_wake_gpu_worker(sim_process);
}

void sim_enqueue_wait(CUstream stream, sim_position position) {
  push(stream, sim_new_op(&(sim_op){.kind = SIM_OP_WAIT, .awaited = position}, NULL, 0));
}

void sim_enqueue(CUstream stream, sim_op *op) {
  for (CUstream other = busy_streams; other; other = other->next_busy) {
    if (other == stream->legacy || stream == other->legacy) {
      sim_enqueue_wait(stream, sim_end_of(other));
    }
  }
  push(stream, op);
}

bool sim_is_reached(sim_position position) {
  return !position.stream || position.stream->completed >= position.count;
}

static bool position_is_reached(const void *position) {
  return sim_is_reached(*(const sim_position *)position);
}

void sim_wait_for_position(sim_position position, const char *call) {
  sim_wait_until(position_is_reached, &position, call);
}

static bool has_room(const void *arg) {
  const struct CUstream_st *stream = arg;
  return stream->enqueued - stream->completed < (uint64_t)sim_world->machine.launch_queue;
}

void sim_wait_for_room(CUstream stream) { sim_wait_until(has_room, stream, "a full launch queue"); }

void sim_wait_for_gpu(const sim_gpu_view *view, const char *call) {
  for (CUstream stream = all_streams; stream; stream = stream->next) {
    if (stream->view == view) sim_wait_for_position(sim_end_of(stream), call);
  }
}

// ---- The GPU's side -----------------------------------------------------------------------------

static sim_region *reach(const sim_gpu_view *view, const void *address, size_t bytes) {
  sim_region *region = NULL;
  const char *problem = sim_check_access(view, address, bytes, &region);
  if (problem) sim_fault("a copy cannot reach %zu bytes at %p: %s", bytes, address, problem);
  return region;
}

static void copy_row(const sim_gpu_view *view, const sim_copy *copy, char *to, const char *from) {
  sim_traffic *links = sim_world->traffic[view->gpu];
  if (copy->from_device) links[reach(view, from, copy->width)->gpu].read += copy->width;
  if (copy->to_device) {
    const sim_region *target = reach(view, to, copy->width);
    links[target->gpu].written += copy->width;
    if (sim_loses_writes(view->gpu, target->gpu)) return;
    sim_wake_pollers(target);
  }
  memmove(to, from, copy->width);
}

static void run_copy(const sim_gpu_view *view, const sim_op *op) {
  const sim_copy *copy = &op->copy;
  const char *from = copy->from ? copy->from : op->payload;
  for (size_t row = 0; row < copy->height && copy->width; row++) {
    copy_row(view, copy, copy->to + row * copy->to_pitch, from + row * copy->from_pitch);
  }
}

static void run_fill(const sim_gpu_view *view, const sim_op *op) {
  sim_wake_pollers(reach(view, op->fill.to, 1));  // the driver call checked the length
  sim_fill(op->fill.to, op->fill.value, op->fill.bytes);
}

void sim_start_kernel(sim_op *op) {
  op->launch.args = op->payload;
  op->grid = sim_grid_start(&op->launch);
}

static bool start_once(sim_op *op) {
  if (op->grid) return false;
  sim_start_kernel(op);
  return true;
}

bool sim_run_op(const sim_gpu_view *view, sim_op *op, bool *moved) {
  switch (op->kind) {
    case SIM_OP_KERNEL:
      sim_grid_predecessors_done(op->grid);
      return sim_grid_is_complete(op->grid);
    case SIM_OP_WAIT:
      return sim_is_reached(op->awaited);
    case SIM_OP_GRAPH:
      return sim_advance_replay(op, moved);
    case SIM_OP_CALL:
      op->call.function(op->call.argument);
      break;
    case SIM_OP_COPY:
      run_copy(view, op);
      break;
    case SIM_OP_FILL:
      run_fill(view, op);
      break;
    case SIM_OP_RECORD:
      *op->timestamp = sim_world->now;
      break;
    case SIM_OP_MAP:
      op->region->live = true;
      sim_fill(op->region->start, SIM_POISON, op->region->bytes);
      break;
    case SIM_OP_UNMAP:
      op->region->live = false;
      break;
    case SIM_OP_RELEASE:
      sim_release(op->region);
      break;
  }
  return true;
}

static bool start_dependents(sim_op *op) {
  bool started = false;
  for (; op && op->grid && op->next && op->next->pdl; op = op->next) {
    if (sim_grid_has_triggered(op->grid)) started |= start_once(op->next);
  }
  return started;
}

static bool advance(CUstream stream) {
  bool moved = false;
  for (sim_op *op = NULL; (op = stream->first_op); moved = true) {
    if (op->kind == SIM_OP_KERNEL) moved |= start_once(op);
    if (!sim_run_op(stream->view, op, &moved)) break;
    stream->first_op = op->next;
    stream->completed++;
    if (op->grid) sim_grid_free(op->grid);
    free(op);
  }
  return start_dependents(stream->first_op) || moved;
}

bool sim_advance_streams(void) {
  bool moved = false;
  for (CUstream *link = &busy_streams; *link;) {
    CUstream stream = *link;
    moved |= advance(stream);
    if (stream->first_op) {
      link = &stream->next_busy;
    } else {
      *link = stream->next_busy;
    }
  }
  if (moved) {
    sim_note_progress();
    sim_notify();
  }
  return moved && busy_streams;
}

bool sim_step_gpus(void) {
  sim_advance_streams();
  sim_admit_blocks();
  sim_run_warps();
  bool busy = sim_admit_blocks();
  busy |= sim_drain_stores();
  busy |= sim_advance_streams();
  return busy || sim_warps_are_ready();
}

void sim_report_streams(void) {
  for (CUstream stream = busy_streams; stream; stream = stream->next_busy) {
    const sim_op *op = stream->first_op;
    if (op->kind == SIM_OP_GRAPH) {
      sim_log("process %d: stream %" PRIu64 " is at a graph", sim_process, stream->id);
    }
    if (op->kind != SIM_OP_WAIT) continue;
    sim_log("process %d: stream %" PRIu64 " waits for stream %" PRIu64, sim_process, stream->id,
            op->awaited.stream->id);
  }
}

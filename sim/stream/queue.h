// Streams: queues of operations, and the step that works through them.
#pragma once

#include <cuda.h>

#include "sim/gpu/grid.h"

// Reached once `count` of the stream's operations are complete.
typedef struct {
  CUstream stream;
  uint64_t count;
} sim_position;

typedef struct {
  CUgraphNode *at;
  size_t count;
} sim_nodes;

typedef struct sim_capture sim_capture;

// Rows of bytes. A side that is not on the device is host memory, which needs no checks.
typedef struct {
  char *to;
  const char *from;
  size_t to_pitch, from_pitch, width, height;
  bool to_device, from_device;
} sim_copy;

typedef enum {
  SIM_OP_KERNEL,
  SIM_OP_COPY,
  SIM_OP_FILL,
  SIM_OP_WAIT,
  SIM_OP_RECORD,
  SIM_OP_GRAPH,
  SIM_OP_CALL,
  SIM_OP_MAP,      // stream-ordered memory becomes usable
  SIM_OP_UNMAP,    // and unusable, until its graph runs again
  SIM_OP_RELEASE,  // or for good
} sim_op_kind;

typedef struct sim_op {
  struct sim_op *next;
  sim_op_kind kind;
  bool pdl;
  sim_grid *grid;  // once a kernel has started
  union {
    sim_launch launch;
    sim_copy copy;  // without `from`, the payload is the source
    struct {
      char *to;
      uint8_t value;
      size_t bytes;
    } fill;
    sim_position awaited;
    uint64_t *timestamp;  // gets the time
    struct {
      CUgraphExec executable;
      sim_position previous_launch;
    } graph;  // the payload has a position for each wait node
    struct {
      CUhostFn function;
      void *argument;
    } call;
    sim_region *region;
  };
  size_t payload_bytes;
  _Alignas(16) char payload[];  // a kernel's arguments, or the bytes of an upload
} sim_op;

struct CUstream_st {
  CUstream next;  // in the list of all the process's streams, which are never freed
  CUstream next_busy;
  const sim_gpu_view *view;
  uint64_t id;
  bool destroyed;
  CUstream legacy;  // the context's stream 0, unless this one is non-blocking
  sim_capture *capture;
  sim_nodes dependencies;  // of the next node that it captures
  sim_op *first_op, *last_op;
  uint64_t enqueued, completed;
};

// Without a view, the stream is the simulator's own and belongs to no context.
CUstream sim_new_stream(const sim_gpu_view *view);
CUstream sim_first_stream(void);

// A copy of `op` and the payload.
sim_op *sim_new_op(const sim_op *op, const void *payload, size_t bytes);

// Blocks while the launch queue is full.
void sim_wait_for_room(CUstream stream);

// Takes over `op`, and orders it with stream 0 as CUDA does.
void sim_enqueue(CUstream stream, sim_op *op);
void sim_enqueue_wait(CUstream stream, sim_position position);

static inline sim_position sim_end_of(CUstream stream) {
  return (sim_position){stream, stream->enqueued};
}

bool sim_is_reached(sim_position position);
void sim_wait_for_position(sim_position position, const char *call);
void sim_wait_for_gpu(const sim_gpu_view *view, const char *call);

void sim_start_kernel(sim_op *op);

// Works on an operation whose predecessors are complete. Returns whether it is complete too, and
// sets `*moved` if it got further short of that.
bool sim_run_op(const sim_gpu_view *view, sim_op *op, bool *moved);

// Starts and completes what operations it can. Returns whether another call might get further.
bool sim_advance_streams(void);

// Does some of all this process's GPU work. Returns whether the next step has work already.
bool sim_step_gpus(void);

void sim_report_streams(void);

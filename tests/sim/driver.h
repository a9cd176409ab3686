// What the simulated driver's calls have in common. They are defined under the names of cuda.h.
#ifndef ALLSUM_SIM_DRIVER_H
#define ALLSUM_SIM_DRIVER_H

#include <cuda.h>

#include "tests/sim/queue.h"

struct CUctx_st {
  sim_viewer viewer;
  CUdevice device;
  int retains;
  CUstream legacy;
};

extern sim_resources sim_held;

#define SIM_REQUIRE(condition, error) \
  if (!(condition)) return CUDA_ERROR_##error

#define SIM_TRY(expression)                      \
  do {                                           \
    CUresult outcome = (expression);             \
    if (outcome != CUDA_SUCCESS) return outcome; \
  } while (0)

// Opens every call: counts it, lets other threads run, and fails it if a test asked for that.
#define SIM_CALL()                                                                    \
  __attribute__((cleanup(sim_leave_call))) CUresult entry = sim_enter_call(__func__); \
  SIM_TRY(entry)

// The same for a call that needs the current context, which it names `context`.
#define SIM_CALL_IN_CONTEXT()                \
  SIM_CALL();                                \
  CUcontext context = sim_current_context(); \
  SIM_REQUIRE(context && context->retains, INVALID_CONTEXT)

CUresult sim_enter_call(const char *name);
void sim_leave_call(const CUresult *entry);

// driver_device.c
CUcontext sim_current_context(void);
bool sim_can_access_peer(int gpu, int peer);

// driver_memory.c
void sim_release_memory_of(CUcontext context);

// driver_stream.c. Turns the special handles into a stream, and refuses a destroyed one.
CUresult sim_resolve_stream(CUstream *stream);

// driver_graph.c
CUresult sim_submit(CUstream stream, const sim_op *op, const void *payload, size_t bytes);
CUresult sim_join_capture(CUstream stream, CUgraph capture);
CUresult sim_forbid_in_capture(CUstream stream);  // NULL: any capture that this thread began

#endif  // ALLSUM_SIM_DRIVER_H

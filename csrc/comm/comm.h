// The communicator. Callers hold a handle to it, which registry.h looks up.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "csrc/base/error.h"
#include "csrc/comm/buffers.h"
#include "csrc/comm/footprint.h"
#include "csrc/comm/kernel_loader.h"
#include "csrc/comm/nodes.h"
#include "csrc/comm/order.h"
#include "csrc/comm/settings.h"
#include "csrc/ipc/local_state.h"
#include "csrc/plan/plan.h"

typedef enum {
  ALLSUM_OPEN,
  ALLSUM_CLOSING,    // destroy waits for its queued calls; only status and abort are served
  ALLSUM_DESTROYED,  // but a graph, a kept buffer or a thread may still need some of it
} allsum_phase;

// A failure that this rank's host has found. Its peers see an abort.
typedef struct {
  allsum_status status;
  const char *text;
} allsum_host_failure;

typedef struct allsum_communicator {
  // The registry's.
  struct allsum_communicator *next;
  uintptr_t handle;
  uintptr_t first_successor;  // the next handle at the time of its destroy
  atomic_int users;
  _Atomic allsum_phase phase;

  // Final after init.
  int rank;
  int ranks_per_gpu;
  bool has_multicast;   // on any rank
  bool shares_process;  // with another rank
  allsum_comm_params params;
  allsum_footprint footprint;
  allsum_segment segment;
  allsum_device device;
  allsum_kernels kernels;
  allsum_workspace workspace;
  allsum_local_state *local;
  CUstream stream;  // for the library's own work
  allsum_settings settings;
  char why_on_host[ALLSUM_ERROR_TEXT_BYTES];  // empty unless init fell back to host memory

  _Atomic(const allsum_host_failure *) host_failure;
  atomic_bool has_reported_failure;
  atomic_bool is_watched;
  pthread_t watchdog;

  // Guards the rest. It is recursive, so that a sum_nodes callback may ask for info.
  pthread_mutex_t lock;
  allsum_buffer *buffers;
  uint64_t buffers_made;
  allsum_kernel_args args;  // the next launch's; what never changes is filled in at init
  uint64_t calls;
  allsum_counters launches[2];  // one-shot, two-shot
  allsum_order order;
  CUgraphExec long_call;  // the latest; see long_call.h
  CUevent long_call_done;
  allsum_nodes nodes;
} allsum_communicator;

// ---- set_up.c -----------------------------------------------------------------------------------

// Collective: takes a communicator whose segment is open through the rest of init. `status` is the
// result of reading its settings.
allsum_status allsum_comm_set_up(allsum_communicator *comm, allsum_status status);

// ---- destroy.c ----------------------------------------------------------------------------------

// Frees an unregistered communicator at any stage of init. None of its kernels may be running.
void allsum_comm_free(allsum_communicator *comm);

// Frees the graph of the latest long call, with the context current.
void allsum_free_long_call(allsum_communicator *comm);

// Frees whatever has been destroyed or freed, and can no longer be reached. That waits for the
// device, so only blocking calls do it.
void allsum_reclaim(void);

// ---- status.c -----------------------------------------------------------------------------------

// The failure that is on record. Cheap enough for every call.
allsum_status allsum_comm_check(allsum_communicator *comm, allsum_failure *failure);

extern const allsum_host_failure allsum_outdated_replay;

// `failure` is static.
void allsum_comm_fail(allsum_communicator *comm, const allsum_host_failure *failure);

// ---- watchdog.c ---------------------------------------------------------------------------------

// A thread that looks for what no kernel can see: ranks that have died, and replays of outdated
// graphs. It makes no CUDA call.
allsum_status allsum_watchdog_start(allsum_communicator *comm);
void allsum_watchdog_stop(allsum_communicator *comm);

// ---- info.c -------------------------------------------------------------------------------------

// Prints a line under ALLSUM_DEBUG.
__attribute__((format(printf, 2, 3))) void allsum_log(const allsum_communicator *comm,
                                                      const char *format, ...);

// What the NCCL shim keeps beside each NCCL communicator, whose handle stays NCCL's own.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "csrc/nccl_shim/settings.h"

typedef enum {
  SHIM_ALL_REDUCE,
  SHIM_REDUCE_SCATTER,
  SHIM_ALL_GATHER,
  SHIM_ALL_TO_ALL,
  SHIM_COLLECTIVES,
  SHIM_SKIP = SHIM_COLLECTIVES,  // takes the place of a refused or empty call
} shim_collective;

// Where NCCL puts a child's handle, which it may do as late as during the parent's abort.
typedef struct shim_child_handle {
  struct shim_child_handle *next;
  nccl_comm handle;
} shim_child_handle;

typedef struct shim_comm {
  struct shim_comm *next;  // in the one list that it is in
  nccl_comm handle;
  shim_settings settings;
  atomic_int users;            // threads that are in a call on it
  atomic_bool is_initialised;  // its init has succeeded or failed
  atomic_int pending_splits;   // non-blocking ones
  atomic_bool is_closing;      // destroy or abort has begun
  atomic_bool is_revoked;
  bool is_aborted;

  // Final once it is initialised.
  nccl_result init_error;  // from a bad setting
  uint64_t identity;
  int rank, size, device;
  _Atomic(allsum_comm *) allsum;  // NULL if NCCL serves everything
  uint64_t serve_up_to;           // in bytes of a call's larger tensor

  uint64_t splits;
  shim_child_handle *child_handles;
  _Atomic uint64_t served[SHIM_COLLECTIVES], forwarded[SHIM_COLLECTIVES];
} shim_comm;

void shim_register(shim_comm *comm);

// Both give NULL for a communicator that was not made through the NCCL shim.
shim_comm *shim_acquire(nccl_comm handle);
shim_comm *shim_unregister(nccl_comm handle);

// Also waits for its init. Otherwise an early call could go to NCCL on only some of the ranks.
shim_comm *shim_acquire_initialised(nccl_comm handle);

// NULL is accepted.
void shim_release(shim_comm *comm);

// Whether any registered communicator matches.
bool shim_any_comm(bool (*matches)(const shim_comm *comm, const void *arg), const void *arg);

void shim_log_counters(const shim_comm *comm);

// Sleeps between two polls of a wait for an init or an abort, which has no deadline.
void shim_poll_delay(void);

// What the front end keeps beside each NCCL communicator, whose handle stays NCCL's own.
#ifndef ALLSUM_NCCL_SHIM_COMM_H
#define ALLSUM_NCCL_SHIM_COMM_H

#include <stdatomic.h>

#include "csrc/nccl_shim/roll.h"

typedef enum {
  SHIM_ALL_REDUCE,
  SHIM_REDUCE_SCATTER,
  SHIM_ALL_GATHER,
  SHIM_ALL_TO_ALL,
  SHIM_COLLECTIVES,
  SHIM_SKIP = SHIM_COLLECTIVES,  // the place of one that was refused or empty
} shim_collective;

// Where NCCL puts a child's handle, which it may do as late as during the parent's abort.
typedef struct shim_slot {
  struct shim_slot *next;
  nccl_comm handle;
} shim_slot;

typedef struct shim_comm {
  struct shim_comm *next;  // in the one list that it is in
  nccl_comm handle;
  shim_settings settings;
  atomic_int users;            // threads that are in a call on it
  atomic_bool is_settled;      // its init has ended
  atomic_int unborn_children;  // of splits that do not block
  atomic_bool is_ending;       // destroy or abort has begun
  atomic_bool is_revoked;
  bool is_aborted;

  // Final once it has settled.
  nccl_result refusal;  // of its settings
  uint64_t identity;
  int rank, size, device;
  _Atomic(allsum_comm *) allsum;  // NULL if NCCL serves everything
  uint64_t serve_up_to;           // in bytes of a call's larger tensor

  uint64_t splits;
  shim_slot *slots;
  _Atomic uint64_t served[SHIM_COLLECTIVES], forwarded[SHIM_COLLECTIVES];
} shim_comm;

void shim_register(shim_comm *comm);

// Both give NULL for a communicator that was not made through the front end.
shim_comm *shim_acquire(nccl_comm handle);
shim_comm *shim_unregister(nccl_comm handle);

// Also waits for its init, so that a program that fails to cannot make the ranks choose
// differently.
shim_comm *shim_acquire_settled(nccl_comm handle);

// NULL is accepted.
void shim_release(shim_comm *comm);

// Whether `holds` does for any registered communicator.
bool shim_any_comm(bool (*holds)(const shim_comm *comm));

// Whether any registered communicator is on `device`, or has yet to say where it is.
bool shim_is_device_in_use(int device);

void shim_log_counters(const shim_comm *comm);

// One step of a wait that lasts as long as an init or an abort does.
void shim_pause(void);

#endif  // ALLSUM_NCCL_SHIM_COMM_H

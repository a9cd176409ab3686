// The process's communicators, by handle. A handle is a number that is never reused, so one that
// outlives its communicator, on another thread or in a forked child, gets an error.
#pragma once

#include "csrc/comm/comm.h"

allsum_comm *allsum_register(allsum_communicator *comm);

// Whether a parent process made the handle.
bool allsum_is_inherited(const allsum_comm *handle);

// Counts the caller as a user, which keeps the communicator in memory until allsum_release. Refuses
// one that is beyond the phase `last`.
allsum_status allsum_acquire(const allsum_comm *handle, allsum_phase last,
                             allsum_communicator **comm);
void allsum_release(allsum_communicator *comm);

// The same, with the communicator's lock.
allsum_status allsum_lock(const allsum_comm *handle, allsum_phase last, allsum_communicator **comm);
void allsum_unlock(allsum_communicator *comm);

// Acquires the communicator with the lowest handle above `handle`. NULL if there is none.
allsum_communicator *allsum_acquire_next(uintptr_t handle);

// Moves it to ALLSUM_DESTROYED. Communicators that are registered from now on are its successors.
void allsum_retire(allsum_communicator *comm);

// Succeeds if the caller is its only user, who must then free it.
bool allsum_unregister(allsum_communicator *comm);

// Fails the successors, on the same GPU, of each destroyed communicator that a graph has used
// since.
void allsum_find_outdated_replays(void);

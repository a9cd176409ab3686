// Finds out, with no message and no wait, whether all ranks are on this machine with the front end.
//
// Each rank adds an entry to a shared file before it calls NCCL's init, and reads the file after.
// That init ends on no rank before it has begun on all, so the file is complete by then. If it has
// an entry for each rank, all ranks see that; if not, none does.
#ifndef ALLSUM_NCCL_SHIM_ROLL_H
#define ALLSUM_NCCL_SHIM_ROLL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "csrc/nccl_shim/settings.h"

enum { SHIM_PATH_BYTES = 64 };

typedef struct {
  int fd;  // -1 if this rank is not on the roll
  char path[SHIM_PATH_BYTES];
} shim_roll;

typedef struct {
  int present;
  uint64_t identity;    // the same for the ranks present, and unlike any other communicator's
  bool settings_agree;  // and could be read
} shim_attendance;

// Folds `bytes` into `key`.
uint64_t shim_extend_key(uint64_t key, const void *bytes, size_t count);

// The path of the file for `key`.
void shim_path_of(uint64_t key, char path[SHIM_PATH_BYTES]);

// `key` names the communicator. `settings` is NULL if they could not be read. A rank that cannot
// sign counts as absent.
void shim_sign_roll(shim_roll *roll, uint64_t key, const shim_settings *settings);

// Reads the roll, and removes it.
shim_attendance shim_call_roll(shim_roll *roll);

#endif  // ALLSUM_NCCL_SHIM_ROLL_H

// Finds out, with no message and no wait, whether all ranks are on this machine and have the shim.
//
// Each rank adds an entry to a shared file before it calls NCCL's init, and reads the file after.
// That init finishes on no rank before it has begun on all, so the file is complete by then. If it
// has an entry for each rank, all ranks see that; if not, none does.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "csrc/nccl_shim/settings.h"

enum { SHIM_PATH_BYTES = 64 };

typedef struct {
  int fd;  // -1 if this rank has no entry
  char path[SHIM_PATH_BYTES];
} shim_rank_file;

typedef struct {
  int count;
  uint64_t identity;    // the same on all local ranks, and unlike any other communicator's
  bool settings_agree;  // and could be read
} shim_local_ranks;

// The path of the file for `key`.
void shim_file_path(uint64_t key, char path[SHIM_PATH_BYTES]);

// `key` names the communicator. `settings` is NULL if they could not be read. A rank that cannot
// add its entry counts as absent.
void shim_add_local_rank(shim_rank_file *file, uint64_t key, const shim_settings *settings);

// Reads the file, and removes it.
shim_local_ranks shim_read_local_ranks(shim_rank_file *file);

// Starts one process per rank on the GPUs of this machine, several to a GPU if need be.
#ifndef ALLSUM_RIG_RANKS_H
#define ALLSUM_RIG_RANKS_H

#include <stddef.h>

#include "tools/rig/device.h"

typedef struct {
  int rank;
  int size;
  int device;  // its primary context is current
  CUstream stream;
  struct rig_meeting *meeting;
} rig_rank;

typedef int (*rig_rank_main)(rig_rank *self, void *arg);

// How many GPUs there are, found without starting CUDA in this process.
int rig_count_gpus(void);

// Returns 0 if every rank's `main` did. `results` may be NULL; see rig_run_processes.
int rig_run_ranks(int size, rig_rank_main main, void *arg, int deadline_s, int *results);

// An allsum_all_gather_fn whose `user` is the rig_rank.
int rig_all_gather(void *user, const void *mine, void *all, size_t bytes);

// Ends this process as a failure, and with it the ranks that wait for it.
_Noreturn void rig_fail(void);

// Both end this process if another rank has failed.
void rig_barrier(rig_rank *self);
double rig_max(rig_rank *self, double mine);

// How many ranks run on the fullest GPU.
int rig_ranks_per_gpu(const rig_rank *self);

// The SMs that one rank may fill with waiting blocks and starve no other.
int rig_sm_share(const rig_rank *self);

// A communicator of all the ranks. `config` may be NULL.
allsum_comm *rig_comm(rig_rank *self, const allsum_config *config);

double rig_seconds(void);
void rig_sleep(double seconds);

#endif  // ALLSUM_RIG_RANKS_H

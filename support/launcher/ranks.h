// Starts a job: one process per rank on the GPUs of this machine, several to a GPU if need be.
#pragma once

#include <stddef.h>

#include "support/launcher/failure.h"
#include "support/launcher/gpu.h"

typedef struct {
  int rank;
  int size;
  int device;  // its primary context is current
  CUstream stream;
  struct job_shared *shared;
} job_rank;

typedef int (*job_rank_main)(job_rank *self, void *arg);

// How many GPUs there are, found without starting CUDA in this process.
int job_count_gpus(void);

// Returns 0 if every rank's `main` did. `results` may be NULL; see job_run_processes.
int job_run_ranks(int size, job_rank_main main, void *arg, int deadline_s, int *results);

// An allsum_all_gather_fn whose `user` is the job_rank.
int job_all_gather(void *user, const void *mine, void *all, size_t bytes);

// Both end this process if another rank has failed.
void job_barrier(job_rank *self);
double job_max(job_rank *self, double mine);

// How many ranks run on the fullest GPU.
int job_ranks_per_gpu(const job_rank *self);

// The SMs that one rank may fill with waiting blocks and starve no other.
int job_sm_share(const job_rank *self);

// A communicator of all the ranks. `config` may be NULL.
allsum_comm *job_new_comm(job_rank *self, const allsum_config *config);

double job_seconds(void);
void job_sleep(double seconds);

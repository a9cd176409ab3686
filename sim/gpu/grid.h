// A launched kernel, from the admission of its first block to the commit of its last store.
#pragma once

#include "csrc/base/arithmetic.h"
#include "sim/device.h"
#include "sim/gpu/memory.h"

enum {
  SIM_WARP = 32,
  SIM_MAX_THREADS = 512,  // ALLSUM_KERNEL's launch bound
  SIM_WARPS_PER_SM = 2 * SIM_MAX_THREADS / SIM_WARP,
  SIM_MAX_CLUSTER = 8,
};

typedef struct {
  const sim_kernel *kernel;
  const sim_gpu_view *view;
  const void *args;
  sim_dim3 grid_size, block_size;
  uint32_t cluster_size;
} sim_launch;

typedef struct sim_grid sim_grid;

sim_grid *sim_grid_start(const sim_launch *launch);
void sim_grid_free(sim_grid *grid);

// Ends the grid's PDL wait.
void sim_grid_predecessors_done(sim_grid *grid);

bool sim_grid_has_triggered(const sim_grid *grid);
bool sim_grid_is_complete(const sim_grid *grid);

// These act on all the process's grids. The first two return whether there is more to do.
bool sim_admit_blocks(void);
bool sim_drain_stores(void);
void sim_commit_weak_stores(void);
void sim_report_grids(void);

// Gives back the SMs of a process that died.
void sim_release_sms_of(int process);

// kernels.c. The first gives NULL if the image has no such kernel.
const sim_kernel *sim_find_kernel(const char *image, const char *name);
void sim_count_launch(const sim_kernel *kernel);

static inline uint32_t sim_volume(sim_dim3 size) { return size.x * size.y * size.z; }

static inline uint32_t sim_warps_in(uint32_t threads) { return CEIL_DIV(threads, SIM_WARP); }

static inline bool sim_has_sm90(void) { return sim_world->machine.compute_capability >= 90; }

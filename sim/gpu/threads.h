// The state of running kernels: a grid has clusters of blocks of warps of threads.
#pragma once

#include "sim/device.h"
#include "sim/gpu/fiber.h"
#include "sim/gpu/grid.h"
#include "sim/gpu/store_buffer.h"

enum {
  SIM_BARRIERS = 16,
  SIM_SHARED_BYTES = 48 << 10,
  SIM_MAX_SHARED_OBJECTS = 16,
};

typedef enum {
  SIM_WAIT_POLL,
  SIM_WAIT_SHUFFLE,
  SIM_WAIT_PDL,
  SIM_WAIT_CLUSTER,
  SIM_WAIT_MBARRIER,
  SIM_WAIT_BARRIER,  // plus its id
  SIM_WAITS = SIM_WAIT_BARRIER + SIM_BARRIERS,
} sim_wait;

typedef struct sim_warp sim_warp;
typedef struct sim_block sim_block;
typedef struct sim_cluster sim_cluster;

typedef struct {
  sim_fiber *fiber;
  sim_warp *warp;
  sim_block *block;
  sim_agent agent;
  sim_indices indices;
  bool polling;           // it has made a strong load since it last spun
  uint64_t changes_seen;  // at the first such load
  const void *polled;     // by the last one
  uint32_t clock_reads;
  uint32_t cluster_arrivals, cluster_waits;
} sim_thread;

// Sets of lanes are bit masks.
struct sim_warp {
  uint32_t ready;
  uint32_t waiting[SIM_WAITS];
  bool scheduled;  // queued, running or delayed
  uint32_t shuffles, shuffling;
  float shuffled[2][SIM_WARP];  // two, since a lane may be one shuffle ahead of another
  sim_thread lanes[SIM_WARP];
};

// What a barrier passes on to each of its threads. The numbers are those of sim_agent.
typedef struct {
  uint32_t synced;
  uint64_t acquired;
  bool any_vote;
} sim_barrier_result;

typedef struct {
  uint32_t arrived, expected;
  sim_barrier_result forming, latest;
} sim_block_barrier;

struct sim_block {
  _Alignas(16) char shared[SIM_SHARED_BYTES];
  sim_grid *grid;
  sim_cluster *cluster;
  sim_store_buffer *store_buffer;
  uint32_t live_threads;
  uint32_t async_stores_due;
  bool triggered;
  sim_block_barrier barriers[SIM_BARRIERS];
  uint32_t warp_count;
  sim_warp warps[];
};

struct sim_cluster {
  sim_cluster *next;
  uint32_t size, live_threads;
  uint32_t arrived, phases;
  sim_block *blocks[SIM_MAX_CLUSTER];
};

// When a grid's stores commit. Each grid draws one for its weak stores and one for its strong.
typedef enum {
  SIM_COMMIT_AT_ONCE,  // exposes overwriting too early
  SIM_COMMIT_AT_RANDOM,
  SIM_COMMIT_LATE,  // only when something forces them to; exposes reading too early
} sim_commit_policy;

typedef struct {
  const void *tag;
  size_t offset;
} sim_shared_slot;

struct sim_grid {
  sim_grid *next;
  sim_launch launch;
  sim_cluster *clusters;  // the resident ones
  uint32_t blocks, started, triggered;
  bool backwards;  // the order in which its blocks start
  bool predecessors_done;
  sim_commit_policy weak_policy, strong_policy;
  sim_shared_slot shared_objects[SIM_MAX_SHARED_OBJECTS];
  size_t shared_bytes;
  sim_store_buffer store_buffers[];  // by block, and they outlive the blocks
};

extern sim_grid *sim_grids;
extern sim_thread *sim_self;

// sim_fault that names the running kernel thread.
__attribute__((format(printf, 1, 2))) _Noreturn void sim_kernel_fault(const char *format, ...);

// warps.c
void sim_start_warp(sim_warp *warp, uint32_t lanes);
void sim_park(sim_wait reason);
void sim_wake_warp(sim_warp *warp, sim_wait reason);
void sim_wake_block(sim_block *block, sim_wait reason);
void sim_wake_grid(sim_grid *grid, sim_wait reason);
void sim_maybe_preempt(void);

// block.c
sim_block *sim_start_block(sim_grid *grid, sim_cluster *cluster, uint32_t index);
void sim_leave_block(void);

// cluster.c
void sim_leave_cluster(void);
void sim_deliver_async_stores(bool all);

// grid.c
void sim_end_block(sim_block *block);

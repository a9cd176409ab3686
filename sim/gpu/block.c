// A block: its threads, shared memory, shuffles and barriers.
#include <string.h>

#include "sim/gpu/stale_loads.h"
#include "sim/gpu/threads.h"

static sim_dim3 coordinates(uint32_t index, sim_dim3 size) {
  return (sim_dim3){index % size.x, index / size.x % size.y, index / size.x / size.y};
}

sim_block *sim_start_block(sim_grid *grid, sim_cluster *cluster, uint32_t index) {
  const sim_launch *launch = &grid->launch;
  uint32_t threads = sim_volume(launch->block_size);
  uint32_t warps = sim_warps_in(threads);
  sim_block *block = sim_new(sizeof *block + warps * sizeof(sim_warp));
  memset(block->shared, SIM_POISON, grid->shared_bytes);
  block->grid = grid;
  block->cluster = cluster;
  block->store_buffer = &grid->store_buffers[index];
  block->live_threads = threads;
  block->warp_count = warps;
  sim_indices indices = {.block_index = coordinates(index, launch->grid_size),
                         .block_size = launch->block_size,
                         .grid_size = launch->grid_size};
  for (uint32_t id = 0; id < threads; id++) {
    sim_warp *warp = &block->warps[id / SIM_WARP];
    indices.thread_index = coordinates(id, launch->block_size);
    sim_agent agent = {
        .store_buffer = block->store_buffer, .id = id, .acquired = sim_latest_release()};
    warp->lanes[id % SIM_WARP] =
        (sim_thread){.warp = warp, .block = block, .agent = agent, .indices = indices};
    if (id % SIM_WARP == SIM_WARP - 1 || id == threads - 1) sim_start_warp(warp, id % SIM_WARP + 1);
  }
  return block;
}

// ---- Shared memory ------------------------------------------------------------------------------

// An object has one offset in all the grid's blocks, which it gets when a thread first asks for it.
static size_t place_shared_object(sim_grid *grid, size_t bytes) {
  size_t offset = grid->shared_bytes;
  size_t padded = ROUND_UP(bytes, 16);
  grid->shared_bytes += padded;
  if (grid->shared_bytes > SIM_SHARED_BYTES) sim_kernel_fault("too much shared memory");
  for (sim_cluster *cluster = grid->clusters; cluster; cluster = cluster->next) {
    for (uint32_t i = 0; i < cluster->size; i++) {
      memset(cluster->blocks[i]->shared + offset, SIM_POISON, padded);
    }
  }
  return offset;
}

void *sim_shared_object(const void *tag, size_t bytes) {
  sim_grid *grid = sim_self->block->grid;
  for (int i = 0; i < SIM_MAX_SHARED_OBJECTS; i++) {
    sim_shared_slot *object = &grid->shared_objects[i];
    if (!object->tag) *object = (sim_shared_slot){tag, place_shared_object(grid, bytes)};
    if (object->tag == tag) return sim_self->block->shared + object->offset;
  }
  sim_kernel_fault("more than %d shared objects", SIM_MAX_SHARED_OBJECTS);
}

// ---- Shuffles -----------------------------------------------------------------------------------

float sim_shuffle_xor(float value, int lane_mask) {
  sim_warp *warp = sim_self->warp;
  uint32_t lane = sim_self->agent.id % SIM_WARP;
  float *values = warp->shuffled[warp->shuffles % 2];
  values[lane] = value;
  if (++warp->shuffling < SIM_WARP) {
    sim_park(SIM_WAIT_SHUFFLE);
  } else {
    warp->shuffling = 0;
    warp->shuffles++;
    sim_wake_warp(warp, SIM_WAIT_SHUFFLE);
  }
  return values[(lane ^ (uint32_t)lane_mask) % SIM_WARP];
}

// ---- Barriers -----------------------------------------------------------------------------------

// A barrier of the whole block does not wait for threads that have exited.
static bool open_if_full(sim_block *block, uint32_t id) {
  sim_block_barrier *barrier = &block->barriers[id];
  uint32_t needed = barrier->expected ? barrier->expected : block->live_threads;
  if (!barrier->arrived || barrier->arrived < needed) return false;
  barrier->forming.synced = block->store_buffer->issued;
  *barrier = (sim_block_barrier){.latest = barrier->forming};
  sim_wake_block(block, SIM_WAIT_BARRIER + id);
  return true;
}

bool sim_barrier(uint32_t id, uint32_t threads, bool vote) {
  if (id >= SIM_BARRIERS || threads % SIM_WARP) {
    sim_kernel_fault("there is no barrier %u for %u threads", id, threads);
  }
  sim_agent *agent = &sim_self->agent;
  sim_block_barrier *barrier = &sim_self->block->barriers[id];
  if (barrier->arrived && barrier->expected != threads) {
    sim_kernel_fault("joins barrier %u for %u threads, not %u", id, threads, barrier->expected);
  }
  barrier->expected = threads;
  barrier->arrived++;
  barrier->forming.any_vote |= vote;
  if (agent->acquired > barrier->forming.acquired) barrier->forming.acquired = agent->acquired;
  if (!open_if_full(sim_self->block, id)) sim_park(SIM_WAIT_BARRIER + id);
  agent->synced = barrier->latest.synced;
  agent->acquired = barrier->latest.acquired;
  return barrier->latest.any_vote;
}

void sim_leave_block(void) {
  sim_block *block = sim_self->block;
  if (--block->live_threads) {
    open_if_full(block, 0);
  } else {
    sim_end_block(block);
  }
}

#include "sim/gpu/grid.h"

#include <stdlib.h>

#include "sim/gpu/stale_loads.h"
#include "sim/gpu/threads.h"
#include "sim/scheduler.h"

sim_grid *sim_grids;  // oldest first

sim_grid *sim_grid_start(const sim_launch *launch) {
  uint32_t blocks = sim_volume(launch->grid_size);
  sim_grid *grid = sim_new(sizeof *grid + blocks * sizeof(sim_store_buffer));
  grid->launch = *launch;
  grid->blocks = blocks;
  grid->backwards = sim_one_in(4);
  grid->weak_policy = sim_one_in(2)   ? SIM_COMMIT_LATE
                      : sim_one_in(2) ? SIM_COMMIT_AT_RANDOM
                                      : SIM_COMMIT_AT_ONCE;
  grid->strong_policy = sim_one_in(2) ? SIM_COMMIT_AT_RANDOM : SIM_COMMIT_AT_ONCE;
  for (uint32_t i = 0; i < blocks; i++) sim_store_buffer_init(&grid->store_buffers[i]);
  sim_grid **link = &sim_grids;
  while (*link) link = &(*link)->next;
  *link = grid;
  sim_count_launch(launch->kernel);
  return grid;
}

void sim_grid_free(sim_grid *grid) {
  sim_grid **link = &sim_grids;
  while (*link != grid) link = &(*link)->next;
  *link = grid->next;
  free(grid);
  sim_forget_old_values();
}

static bool has_ended(const sim_grid *grid) {
  return grid->started == grid->blocks && !grid->clusters;
}

bool sim_grid_is_complete(const sim_grid *grid) {
  if (!has_ended(grid)) return false;
  for (uint32_t i = 0; i < grid->blocks; i++) {
    if (!sim_store_buffer_is_empty(&grid->store_buffers[i])) return false;
  }
  return true;
}

// ---- Residency ----------------------------------------------------------------------------------

static sim_residents cluster_footprint(const sim_launch *launch) {
  uint32_t warps = sim_warps_in(sim_volume(launch->block_size));
  return (sim_residents){(int)launch->cluster_size, (int)(launch->cluster_size * warps)};
}

static bool has_room(const sim_launch *launch) {
  int gpu = launch->view->gpu;
  sim_residents total = cluster_footprint(launch);
  for (int process = 0; process < SIM_MAX_PROCESSES; process++) {
    total.blocks += sim_world->residents[gpu][process].blocks;
    total.warps += sim_world->residents[gpu][process].warps;
  }
  const sim_machine *machine = &sim_world->machine;
  if (machine->resident_blocks && total.blocks > machine->resident_blocks) return false;
  return total.warps <= machine->sms_of_gpu[gpu] * SIM_WARPS_PER_SM;
}

static void occupy(const sim_launch *launch, int clusters) {
  sim_residents *own = &sim_world->residents[launch->view->gpu][sim_process];
  own->blocks += clusters * cluster_footprint(launch).blocks;
  own->warps += clusters * cluster_footprint(launch).warps;
}

static void announce_room(void) {
  for (int process = 0; process < SIM_MAX_PROCESSES; process++) {
    if (sim_world->wants_room[process]) sim_wake_gpu_worker(process);
  }
}

void sim_release_sms_of(int process) {
  for (int gpu = 0; gpu < SIM_MAX_GPUS; gpu++) {
    sim_world->residents[gpu][process] = (sim_residents){0};
  }
  announce_room();
}

static void start_cluster(sim_grid *grid) {
  sim_cluster *cluster = sim_new(sizeof *cluster);
  cluster->size = grid->launch.cluster_size;
  cluster->live_threads = cluster->size * sim_volume(grid->launch.block_size);
  uint32_t first = grid->backwards ? grid->blocks - grid->started - cluster->size : grid->started;
  for (uint32_t i = 0; i < cluster->size; i++) {
    cluster->blocks[i] = sim_start_block(grid, cluster, first + i);
  }
  cluster->next = grid->clusters;
  grid->clusters = cluster;
  grid->started += cluster->size;
  occupy(&grid->launch, 1);
}

static void free_exited_clusters(sim_grid *grid) {
  for (sim_cluster **link = &grid->clusters; *link;) {
    sim_cluster *cluster = *link;
    if (cluster->live_threads) {
      link = &cluster->next;
      continue;
    }
    *link = cluster->next;
    for (uint32_t i = 0; i < cluster->size; i++) free(cluster->blocks[i]);
    free(cluster);
    occupy(&grid->launch, -1);
    announce_room();
    sim_note_progress();
  }
}

bool sim_admit_blocks(void) {
  for (sim_grid *grid = sim_grids; grid; grid = grid->next) free_exited_clusters(grid);
  sim_world->wants_room[sim_process] = false;
  for (sim_grid *grid = sim_grids; grid; grid = grid->next) {
    while (grid->started < grid->blocks && has_room(&grid->launch)) {
      if (sim_one_in(16)) return true;
      start_cluster(grid);
    }
    sim_world->wants_room[sim_process] |= grid->started < grid->blocks;
  }
  return false;
}

// ---- Programmatic dependent launch --------------------------------------------------------------

static void trigger(sim_block *block) {
  block->grid->triggered += !block->triggered;
  block->triggered = true;
}

void sim_pdl_trigger(void) { trigger(sim_self->block); }

void sim_pdl_wait(void) {
  if (!sim_self->block->grid->predecessors_done) sim_park(SIM_WAIT_PDL);
  sim_self->agent.acquired = sim_latest_release();
}

void sim_end_block(sim_block *block) {
  if (block->async_stores_due) sim_kernel_fault("exits with an st.async to its block in flight");
  trigger(block);
}

bool sim_grid_has_triggered(const sim_grid *grid) { return grid->triggered == grid->blocks; }

void sim_grid_predecessors_done(sim_grid *grid) {
  if (grid->predecessors_done) return;
  grid->predecessors_done = true;
  sim_wake_grid(grid, SIM_WAIT_PDL);
}

// ---- Buffered stores ----------------------------------------------------------------------------

// A `choice` of 0 commits no store, 1 some, and any other all. Returns whether any are left.
static bool drain(sim_store_list *stores, uint32_t choice) {
  if (choice == 1) sim_commit_some(stores);
  if (choice > 1) sim_commit_all(stores);
  return !sim_is_empty(stores);
}

bool sim_drain_stores(void) {
  bool more = false;
  for (sim_grid *grid = sim_grids; grid; grid = grid->next) {
    bool holds_weak = grid->weak_policy == SIM_COMMIT_LATE && !has_ended(grid);
    uint32_t weak_choice = sim_random(4);
    uint32_t strong_choice = sim_random(4);
    for (uint32_t i = 0; i < grid->blocks; i++) {
      more |= drain(&grid->store_buffers[i].strong, strong_choice);
      if (!holds_weak) more |= drain(&grid->store_buffers[i].weak, weak_choice);
    }
  }
  return more;
}

void sim_commit_weak_stores(void) {
  for (sim_grid *grid = sim_grids; grid; grid = grid->next) {
    for (uint32_t i = 0; i < grid->blocks; i++) sim_commit_all(&grid->store_buffers[i].weak);
  }
}

// Says where kernel threads are, for faults and deadlocks.
#include <stdarg.h>
#include <stdio.h>

#include "sim/gpu/threads.h"

enum { TEXT_BYTES = 256, BLOCKS_SHOWN = 4 };

void sim_kernel_fault(const char *format, ...) {
  char text[TEXT_BYTES];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  sim_fault("%s, block (%u, %u), thread (%u, %u): %s", sim_self->block->grid->launch.kernel->name,
            sim_own_indices->block_index.x, sim_own_indices->block_index.y,
            sim_own_indices->thread_index.x, sim_own_indices->thread_index.y, text);
}

static void describe_poll(char *text, const char *address) {
  const sim_region *region = sim_region_at(address);
  if (!region) {
    (void)snprintf(text, TEXT_BYTES, "spins");
  } else if (region->gpu == SIM_HOST) {
    (void)snprintf(text, TEXT_BYTES, "polls byte %td of host memory", address - region->start);
  } else {
    (void)snprintf(text, TEXT_BYTES, "polls byte %td of an allocation of process %d on GPU %d",
                   address - region->start, region->process, region->gpu);
  }
}

static void describe_wait(char *text, const sim_thread *thread, sim_wait reason) {
  static const char *const awaited[] = {[SIM_WAIT_SHUFFLE] = "its warp in a shuffle",
                                        [SIM_WAIT_PDL] = "the previous kernel",
                                        [SIM_WAIT_CLUSTER] = "the cluster barrier",
                                        [SIM_WAIT_MBARRIER] = "an mbarrier"};
  if (reason == SIM_WAIT_POLL) {
    describe_poll(text, thread->polled);
  } else if (reason < SIM_WAIT_BARRIER) {
    (void)snprintf(text, TEXT_BYTES, "waits for %s", awaited[reason]);
  } else {
    (void)snprintf(text, TEXT_BYTES, "waits for barrier %d", (int)reason - SIM_WAIT_BARRIER);
  }
}

static void report_waiters(const sim_block *block, sim_wait reason) {
  const sim_thread *first = NULL;
  int count = 0;
  for (const sim_warp *warp = block->warps; warp < block->warps + block->warp_count; warp++) {
    uint32_t lanes = warp->waiting[reason];
    if (lanes && !first) first = &warp->lanes[__builtin_ctz(lanes)];
    count += __builtin_popcount(lanes);
  }
  if (!first) return;
  char text[TEXT_BYTES];
  describe_wait(text, first, reason);
  const sim_indices *indices = &first->indices;
  sim_log("  block (%u, %u), thread (%u, %u) and %d more: %s", indices->block_index.x,
          indices->block_index.y, indices->thread_index.x, indices->thread_index.y, count - 1,
          text);
}

void sim_report_grids(void) {
  for (const sim_grid *grid = sim_grids; grid; grid = grid->next) {
    sim_log("process %d: %s on GPU %d has started %u of %u blocks", sim_process,
            grid->launch.kernel->name, grid->launch.view->gpu, grid->started, grid->blocks);
    int shown = 0;
    for (const sim_cluster *cluster = grid->clusters; cluster; cluster = cluster->next) {
      for (uint32_t i = 0; i < cluster->size && shown < BLOCKS_SHOWN; i++, shown++) {
        for (sim_wait reason = 0; reason < SIM_WAITS; reason++) {
          report_waiters(cluster->blocks[i], reason);
        }
      }
    }
  }
}

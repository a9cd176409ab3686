// Device memory, and who may reach it. It lies in one arena that every process maps at the same
// address, so an imported buffer has its exporter's address. See also store_buffer.h.
#pragma once

#include "sim/world.h"

// Fills fresh memory: a huge number in every float type, and neither zero nor the sentinel.
enum { SIM_POISON = 0x7B };

#define SIM_ARENA_BYTES (UINT64_C(64) << 30)

// An allocation, or registered host memory.
typedef struct {
  char *start;
  size_t bytes;
  uint64_t serial;  // tells apart successive allocations at one address
  int process;
  int gpu;  // or SIM_HOST
  bool live;
  bool stream_ordered;
  uint16_t pollers;                       // the processes to wake when it changes, one bit each
  uint16_t importers[SIM_MAX_PROCESSES];  // the GPUs on which each process has it open
} sim_region;

// What memory this process can reach from one GPU.
typedef struct {
  int gpu;
  uint16_t peers;  // the GPUs to which peer access is enabled
} sim_gpu_view;

void sim_memory_begin(void);
void sim_memory_end(void);

// NULL if the arena is full.
sim_region *sim_allocate(int gpu, size_t bytes);
void sim_release(sim_region *region);
void sim_reuse_freed_addresses(void);
void sim_close_imports_of(int process);

// For a process that has died, so that another can take its index. Peers may still have them open.
void sim_disown_allocations_of(int process);

// Steps through the allocations of all processes, from and to NULL.
sim_region *sim_next_allocation(const sim_region *previous);

// NULL if the range overlaps a registered one.
sim_region *sim_register_host(void *start, size_t bytes);
void sim_unregister_host(sim_region *region);

// From now on this process's ordinary memory counts as that of `gpu`, and the allocations that it
// makes are ready for host code's plain loads and stores.
void sim_unify_memory(int gpu);

bool sim_is_device_address(const void *address);

// The live region that holds `address`, or NULL.
sim_region *sim_region_at(const void *address);

// Why the GPU may not touch this range, or NULL if it may. Then the range is ready for plain loads
// and stores, and `*region` holds it.
const char *sim_check_access(const sim_gpu_view *view, const void *address, size_t bytes,
                             sim_region **region);

// A memset that leaves whole pages untouched until they are used.
void sim_fill(void *start, uint8_t value, size_t bytes);

// Wakes the kernels that poll the region.
void sim_wake_pollers(const sim_region *region);

static inline bool sim_loses_writes(int from, int to) {
  const sim_machine *machine = &sim_world->machine;
  return from != to && from == machine->lost_writes.from && to == machine->lost_writes.to;
}

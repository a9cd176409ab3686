#include "sim/gpu/memory.h"

#include <string.h>
#include <sys/mman.h>

#include "csrc/base/arithmetic.h"
#include "sim/scheduler.h"

enum {
  PAGE = 4096,
  GRANULE = 64 << 10,  // an allocation owns whole granules, and at least one byte beyond its end
  LARGE = 2 << 20,     // allocations from this size up are aligned to it, as CUDA's are
  GRANULES = SIM_ARENA_BYTES / GRANULE,
  MAX_HOST_REGIONS = 256,
  UNFILLED = 0x100,  // marks a page that is to be filled with the low byte on first use
};

static struct {
  uint32_t cursor;  // moves on, so that a freed address stays unused for as long as can be
  uint32_t high_water;
  uint64_t serial;
  uint32_t first_granule[GRANULES];  // of the allocation that owns, or last owned, a granule
  sim_region regions[GRANULES];      // by first granule; the one at 0 is never used
  uint16_t pages[SIM_ARENA_BYTES / PAGE];
} *table;

static char *mapping;
static char *arena;
static sim_region host_regions[MAX_HOST_REGIONS];
static int host_region_count;
static sim_region address_space;  // live once memory is unified

static size_t offset_of(const void *address) { return (uintptr_t)address - (uintptr_t)arena; }

static uint32_t granules_for(size_t bytes) { return (uint32_t)(bytes / GRANULE + 1); }

void sim_memory_begin(void) {
  table = sim_map_shared(sizeof *table);
  mapping = sim_map_shared(SIM_ARENA_BYTES + LARGE);
  arena = mapping + (ROUND_UP((uintptr_t)mapping, LARGE) - (uintptr_t)mapping);
}

void sim_memory_end(void) {
  munmap(mapping, SIM_ARENA_BYTES + LARGE);
  munmap(table, sizeof *table);
}

bool sim_is_device_address(const void *address) { return offset_of(address) < SIM_ARENA_BYTES; }

// ---- Contents -----------------------------------------------------------------------------------

static void touch(const void *start, size_t bytes) {
  if (!sim_is_device_address(start)) return;
  for (size_t page = offset_of(start) / PAGE; page * PAGE < offset_of(start) + bytes; page++) {
    if (!table->pages[page]) continue;
    memset(arena + page * PAGE, table->pages[page] & 0xFF, PAGE);
    table->pages[page] = 0;
  }
}

void sim_fill(void *start, uint8_t value, size_t bytes) {
  for (char *at = start, *end = at + bytes; at < end;) {
    size_t piece = MIN(PAGE - (uintptr_t)at % PAGE, (size_t)(end - at));
    if (piece == PAGE && sim_is_device_address(at) && !address_space.live) {
      table->pages[offset_of(at) / PAGE] = UNFILLED | value;
    } else {
      touch(at, piece);
      memset(at, value, piece);
    }
    at += piece;
  }
}

void sim_wake_pollers(const sim_region *region) {
  sim_note_progress();
  for (unsigned pollers = region->pollers; pollers; pollers &= pollers - 1) {
    int process = __builtin_ctz(pollers);
    sim_world->polled_changes[process]++;
    sim_wake_gpu_worker(process);
  }
}

// ---- Allocations --------------------------------------------------------------------------------

static bool is_taken(uint32_t granule) {
  uint32_t first = table->first_granule[granule];
  const sim_region *region = &table->regions[first];
  return region->start && granule < first + granules_for(region->bytes);
}

// The first of `count` free granules in a row from `from` on, or 0.
static uint32_t find_room(uint32_t from, uint32_t count, uint32_t alignment) {
  uint32_t first = (uint32_t)ROUND_UP(from, alignment);
  for (uint32_t granule = first; granule < GRANULES; granule++) {
    if (is_taken(granule)) first = (uint32_t)ROUND_UP(granule + 1, alignment);
    if (granule + 1 == first + count) return first;
  }
  return 0;
}

sim_region *sim_allocate(int gpu, size_t bytes) {
  if (bytes >= SIM_ARENA_BYTES) return NULL;
  uint32_t count = granules_for(bytes);
  uint32_t alignment = bytes >= LARGE ? LARGE / GRANULE : 1;
  uint32_t first = table->cursor ? find_room(table->cursor, count, alignment) : 0;
  if (!first) first = find_room(1, count, alignment);
  if (!first) return NULL;
  table->cursor = first + count;
  if (table->cursor > table->high_water) table->high_water = table->cursor;
  for (uint32_t i = 0; i < count; i++) table->first_granule[first + i] = first;
  sim_region *region = &table->regions[first];
  *region = (sim_region){.start = arena + (size_t)first * GRANULE,
                         .bytes = bytes,
                         .serial = ++table->serial,
                         .process = sim_process,
                         .gpu = gpu,
                         .live = true};
  sim_fill(region->start, SIM_POISON, ROUND_UP(bytes, PAGE));
  return region;
}

void sim_release(sim_region *region) {
  madvise(region->start, ROUND_UP(region->bytes, PAGE), MADV_REMOVE);
  region->start = NULL;
  region->live = false;
}

void sim_reuse_freed_addresses(void) { table->cursor = 1; }

sim_region *sim_next_allocation(const sim_region *previous) {
  uint32_t granule = previous ? (uint32_t)(previous - table->regions) + 1 : 1;
  for (; granule < table->high_water; granule++) {
    bool is_first = table->first_granule[granule] == granule;
    if (is_first && table->regions[granule].start) return &table->regions[granule];
  }
  return NULL;
}

void sim_close_imports_of(int process) {
  for (sim_region *region = NULL; (region = sim_next_allocation(region));) {
    region->importers[process] = 0;
  }
}

void sim_disown_allocations_of(int process) {
  for (sim_region *region = NULL; (region = sim_next_allocation(region));) {
    if (region->process == process) region->process = SIM_NONE;
  }
}

// ---- Host memory --------------------------------------------------------------------------------

static sim_region *host_region_overlapping(const char *start, size_t bytes) {
  for (sim_region *region = host_regions; region < host_regions + host_region_count; region++) {
    bool overlaps = start < region->start + region->bytes && region->start < start + bytes;
    if (region->live && overlaps) return region;
  }
  return NULL;
}

sim_region *sim_register_host(void *start, size_t bytes) {
  if (host_region_overlapping(start, bytes)) return NULL;
  int slot = 0;
  while (slot < host_region_count && host_regions[slot].live) slot++;
  if (slot == MAX_HOST_REGIONS) sim_fault("more than %d registered ranges", MAX_HOST_REGIONS);
  if (slot == host_region_count) host_region_count++;
  host_regions[slot] = (sim_region){.start = start,
                                    .bytes = bytes,
                                    .serial = ++table->serial,
                                    .process = sim_process,
                                    .gpu = SIM_HOST,
                                    .live = true,
                                    .pollers = UINT16_MAX};  // any process may map the same pages
  return &host_regions[slot];
}

void sim_unregister_host(sim_region *region) { region->live = false; }

void sim_unify_memory(int gpu) {
  address_space = (sim_region){.start = (char *)PAGE,  // so that a null pointer still faults
                               .bytes = PTRDIFF_MAX / 2,
                               .process = SIM_NONE,
                               .gpu = gpu,
                               .live = true};
}

static sim_region *host_region_at(const void *address) {
  sim_region *registered = host_region_overlapping(address, 1);
  if (registered) return registered;
  return address_space.live && (uintptr_t)address >= PAGE ? &address_space : NULL;
}

// ---- Access -------------------------------------------------------------------------------------

static sim_region *last_owner(const void *address) {
  return &table->regions[table->first_granule[offset_of(address) / GRANULE]];
}

static bool holds(const sim_region *region, const void *address, size_t bytes) {
  size_t offset = (uintptr_t)address - (uintptr_t)region->start;
  return offset < region->bytes && bytes <= region->bytes - offset;
}

sim_region *sim_region_at(const void *address) {
  if (!sim_is_device_address(address)) return host_region_at(address);
  sim_region *region = last_owner(address);
  return region->live && holds(region, address, 1) ? region : NULL;
}

const char *sim_check_access(const sim_gpu_view *view, const void *address, size_t bytes,
                             sim_region **region) {
  if (!sim_is_device_address(address)) {
    *region = host_region_at(address);
    if (!*region) return "it is neither device memory nor registered host memory";
    return holds(*region, address, bytes) ? NULL : "it is out of bounds";
  }
  const sim_region *owner = *region = last_owner(address);
  if (!owner->live) return owner->serial ? "it has been freed" : "it is out of bounds";
  if (!holds(owner, address, bytes)) return "it is out of bounds";
  if (owner->process != sim_process) {
    if (!(owner->importers[sim_process] >> view->gpu & 1)) return "its IPC handle is not open";
  } else if (owner->gpu != view->gpu && !(view->peers >> owner->gpu & 1)) {
    return "peer access to its GPU is not enabled";
  }
  size_t offset = offset_of(address);
  if (table->pages[offset / PAGE] || offset % PAGE + bytes > PAGE) touch(address, bytes);
  return NULL;
}

// Allocation, IPC, host registration and copies.
#include <stdlib.h>
#include <string.h>

#include "sim/driver/driver.h"

typedef struct {
  char *start;
  uint64_t serial;
} ipc_handle;

// CUDA counts the opens of one handle in one context.
typedef struct import {
  struct import *next;
  sim_region *region;
  int gpu;
} import;

typedef struct registration {
  struct registration *next;
  sim_region *region;
  CUcontext context;
} registration;

static import *imports;
static registration *registrations;

static char *pointer(CUdeviceptr address) { return (char *)(uintptr_t)address; }

static sim_region *own_region_from(const void *start) {
  sim_region *region = sim_region_at(start);
  return region && region->start == start && region->process == sim_process ? region : NULL;
}

// ---- Allocation ---------------------------------------------------------------------------------

static CUresult allocate(int gpu, size_t bytes, CUdeviceptr *address, sim_region **region) {
  SIM_REQUIRE(bytes, INVALID_VALUE);
  *region = sim_allocate(gpu, bytes);
  SIM_REQUIRE(*region, OUT_OF_MEMORY);
  *address = (uintptr_t)(*region)->start;
  sim_resource_counts.allocations++;
  return CUDA_SUCCESS;
}

static int first_importer(const sim_region *region) {
  for (int process = 0; process < SIM_MAX_PROCESSES; process++) {
    if (region->importers[process]) return process;
  }
  return SIM_NONE;
}

static void release(sim_region *region) {
  int importer = first_importer(region);
  if (importer != SIM_NONE) sim_fault("frees memory that process %d has open", importer);
  sim_release(region);
  sim_resource_counts.allocations--;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  SIM_CALL_IN_CONTEXT();
  SIM_TRY(sim_forbid_unless_relaxed());
  sim_region *region = NULL;
  return allocate(context->view.gpu, bytes, address, &region);
}

CUresult cuMemFree(CUdeviceptr address) {
  SIM_CALL_IN_CONTEXT();
  SIM_TRY(sim_forbid_unless_relaxed());
  if (!address) return CUDA_SUCCESS;
  sim_wait_for_gpu(&context->view, "cuMemFree");
  sim_region *region = own_region_from(pointer(address));
  SIM_REQUIRE(region && region->gpu != SIM_HOST, INVALID_VALUE);
  release(region);
  return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
  SIM_CALL_ON_STREAM(stream);
  sim_region *region = NULL;
  SIM_TRY(allocate(stream->view->gpu, bytes, address, &region));
  region->stream_ordered = true;
  return sim_submit(stream, &(sim_op){.kind = SIM_OP_MAP, .region = region}, NULL, 0);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  SIM_CALL_ON_STREAM(stream);
  sim_region *region = own_region_from(pointer(address));
  SIM_REQUIRE(region && region->gpu != SIM_HOST, INVALID_VALUE);
  sim_resource_counts.allocations--;
  sim_op op = {.kind = stream->capture ? SIM_OP_UNMAP : SIM_OP_RELEASE, .region = region};
  return sim_submit(stream, &op, NULL, 0);
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
  SIM_CALL_IN_CONTEXT();
  *available = *total = SIM_ARENA_BYTES;
  for (sim_region *region = NULL; (region = sim_next_allocation(region));) {
    if (region->live && region->gpu == context->view.gpu) *available -= region->bytes;
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  SIM_CALL();
  const sim_region *region = sim_region_at(pointer(address));
  SIM_REQUIRE(region, INVALID_VALUE);
  SIM_REQUIRE(region->process == sim_process || region->importers[sim_process], INVALID_VALUE);
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      *(unsigned *)value = region->gpu == SIM_HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      *(unsigned long long *)value = region->serial;
      return CUDA_SUCCESS;
    default:
      sim_fault("pointer attribute %d is not simulated", (int)attribute);
  }
}

// ---- IPC ----------------------------------------------------------------------------------------

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
  SIM_CALL_IN_CONTEXT();
  const sim_region *region = own_region_from(pointer(address));
  SIM_REQUIRE(region && region->gpu != SIM_HOST && !region->stream_ordered, INVALID_VALUE);
  *handle = (CUipcMemHandle){0};
  memcpy(handle, &(ipc_handle){region->start, region->serial}, sizeof(ipc_handle));
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
  SIM_CALL_IN_CONTEXT();
  ipc_handle named;
  memcpy(&named, &handle, sizeof named);
  sim_region *region = sim_region_at(named.start);
  SIM_REQUIRE(region && region->serial == named.serial, INVALID_HANDLE);
  SIM_REQUIRE(region->process != sim_process, INVALID_CONTEXT);
  int gpu = context->view.gpu;
  if (region->gpu != gpu) {
    SIM_REQUIRE(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE);
    SIM_REQUIRE(sim_can_access_peer(gpu, region->gpu), PEER_ACCESS_UNSUPPORTED);
  }
  import *opened = sim_new(sizeof *opened);
  *opened = (import){imports, region, gpu};
  imports = opened;
  region->importers[sim_process] |= (uint16_t)(1U << gpu);
  sim_resource_counts.imports++;
  *address = (uintptr_t)region->start;
  return CUDA_SUCCESS;
}

// The link to an import on this GPU, of `region` unless that is NULL; or the list's end.
static import **find_import(const sim_region *region, int gpu) {
  import **link = &imports;
  while (*link && ((*link)->gpu != gpu || (region && (*link)->region != region))) {
    link = &(*link)->next;
  }
  return link;
}

// Memory whose context was reset has no process, and lasts until its importers have closed it.
static void release_if_abandoned(sim_region *region) {
  if (region->process == SIM_NONE && first_importer(region) == SIM_NONE) sim_release(region);
}

static bool close_import(const sim_region *region, int gpu) {
  import **link = find_import(region, gpu);
  import *closed = *link;
  if (!closed) return false;
  *link = closed->next;
  if (!*find_import(closed->region, gpu)) {
    closed->region->importers[sim_process] &= (uint16_t)~(1U << gpu);
  }
  release_if_abandoned(closed->region);
  free(closed);
  sim_resource_counts.imports--;
  return true;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  SIM_CALL_IN_CONTEXT();
  const sim_region *region = sim_region_at(pointer(address));
  SIM_REQUIRE(region && region->start == pointer(address), INVALID_VALUE);
  SIM_REQUIRE(close_import(region, context->view.gpu), INVALID_VALUE);
  return CUDA_SUCCESS;
}

void sim_release_memory_of(CUcontext context) {
  int gpu = context->view.gpu;
  while (close_import(NULL, gpu)) continue;
  for (sim_region *region = NULL; (region = sim_next_allocation(region));) {
    if (region->process == sim_process && region->gpu == gpu && region->live) release(region);
  }
}

// ---- Host memory --------------------------------------------------------------------------------

CUresult cuMemHostRegister(void *start, size_t bytes, unsigned flags) {
  SIM_CALL_IN_CONTEXT();
  (void)flags;
  SIM_REQUIRE(start && bytes && !sim_is_device_address(start), INVALID_VALUE);
  sim_region *region = sim_register_host(start, bytes);
  SIM_REQUIRE(region, HOST_MEMORY_ALREADY_REGISTERED);
  registration *added = sim_new(sizeof *added);
  *added = (registration){registrations, region, context};
  registrations = added;
  sim_resource_counts.host_registrations++;
  return CUDA_SUCCESS;
}

static void unregister(registration **link) {
  registration *removed = *link;
  *link = removed->next;
  sim_unregister_host(removed->region);
  free(removed);
  sim_resource_counts.host_registrations--;
}

CUresult cuMemHostUnregister(void *start) {
  SIM_CALL_IN_CONTEXT();
  sim_wait_for_gpu(&context->view, "cuMemHostUnregister");
  registration **link = &registrations;
  while (*link && (*link)->region->start != start) link = &(*link)->next;
  SIM_REQUIRE(*link, HOST_MEMORY_NOT_REGISTERED);
  unregister(link);
  return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned flags) {
  SIM_CALL_IN_CONTEXT();
  const sim_region *region = sim_region_at(host);
  SIM_REQUIRE(region && region->gpu == SIM_HOST && flags == 0, INVALID_VALUE);
  *address = (uintptr_t)host;
  return CUDA_SUCCESS;
}

// ---- Reset --------------------------------------------------------------------------------------

void sim_reset_memory_of(CUcontext context) {
  int gpu = context->view.gpu;
  while (close_import(NULL, gpu)) continue;
  for (sim_region *region = NULL; (region = sim_next_allocation(region));) {
    if (region->process != sim_process || region->gpu != gpu || !region->live) continue;
    region->process = SIM_NONE;
    release_if_abandoned(region);
    sim_resource_counts.allocations--;
  }
  for (registration **link = &registrations; *link;) {
    if ((*link)->context == context) {
      unregister(link);
    } else {
      link = &(*link)->next;
    }
  }
  sim_reuse_freed_addresses();
}

// ---- Copies. Addresses are checked when a copy runs ---------------------------------------------

static sim_op copy_of(void *to, const void *from, size_t bytes) {
  sim_copy copy = {to, from, .width = bytes, .height = 1, .to_device = true, .from_device = true};
  return (sim_op){.kind = SIM_OP_COPY, .copy = copy};
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
  SIM_CALL_ON_STREAM(stream);
  if (!bytes) return CUDA_SUCCESS;
  char *to = pointer(address);
  const sim_region *region = sim_region_at(to);
  SIM_REQUIRE(region && bytes <= (size_t)(region->start + region->bytes - to), INVALID_VALUE);
  return sim_submit(stream, &(sim_op){.kind = SIM_OP_FILL, .fill = {to, value, bytes}}, NULL, 0);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  SIM_CALL_ON_STREAM(stream);
  SIM_REQUIRE(from || !bytes, INVALID_VALUE);
  sim_op op = copy_of(pointer(to), pointer(from), bytes);
  return sim_submit(stream, &op, NULL, 0);
}

// As with pageable memory, the source is free for reuse on return, unless a graph captured it.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  SIM_CALL_ON_STREAM(stream);
  sim_op op = copy_of(pointer(to), stream->capture ? from : NULL, bytes);
  op.copy.from_device = false;
  return sim_submit(stream, &op, from, stream->capture ? 0 : bytes);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  SIM_CALL_ON_STREAM(stream);
  SIM_REQUIRE(from || !bytes, INVALID_VALUE);
  sim_op op = copy_of(to, pointer(from), bytes);
  op.copy.to_device = false;
  return sim_submit(stream, &op, NULL, 0);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *rows, CUstream stream) {
  SIM_CALL_ON_STREAM(stream);
  size_t width = rows->WidthInBytes;
  SIM_REQUIRE(width <= rows->srcPitch && width <= rows->dstPitch, INVALID_VALUE);
  SIM_REQUIRE(rows->srcPitch <= INT32_MAX && rows->dstPitch <= INT32_MAX, INVALID_VALUE);
  sim_copy copy = {.to_pitch = rows->dstPitch,
                   .from_pitch = rows->srcPitch,
                   .width = width,
                   .height = rows->Height,
                   .to_device = rows->dstMemoryType != CU_MEMORYTYPE_HOST,
                   .from_device = rows->srcMemoryType != CU_MEMORYTYPE_HOST};
  copy.to = copy.to_device ? pointer(rows->dstDevice) : rows->dstHost;
  copy.from = copy.from_device ? pointer(rows->srcDevice) : rows->srcHost;
  SIM_REQUIRE(copy.to && copy.from, INVALID_VALUE);
  copy.to += rows->dstY * rows->dstPitch + rows->dstXInBytes;
  copy.from += rows->srcY * rows->srcPitch + rows->srcXInBytes;
  return sim_submit(stream, &(sim_op){.kind = SIM_OP_COPY, .copy = copy}, NULL, 0);
}

// Devices and their primary contexts. A device is a GPU under this process's number for it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sim/driver/driver.h"

enum { MAX_CONTEXT_DEPTH = 16, FIRST_UUID_BYTE = 0xA0 };

static struct CUctx_st contexts[SIM_MAX_GPUS];  // by device
static int device_count;

static _Thread_local CUcontext stack[MAX_CONTEXT_DEPTH];
static _Thread_local int depth;

CUcontext sim_current_context(void) { return depth ? stack[depth - 1] : NULL; }

bool sim_can_access_peer(int gpu, int peer) {
  return gpu != peer && !sim_world->machine.no_peer_access;
}

static bool exists(CUdevice device) { return device >= 0 && device < device_count; }

#define SIM_CALL_ON_DEVICE(device) \
  SIM_CALL();                      \
  SIM_REQUIRE(exists(device), INVALID_DEVICE)

static int gpu_of(CUdevice device) { return contexts[device].view.gpu; }

// ---- Devices ------------------------------------------------------------------------------------

// One entry of CUDA_VISIBLE_DEVICES: a number, or a UUID, whose first byte tells our GPUs apart.
static long named_gpu(const char *entry) {
  if (!strncmp(entry, "GPU-", 4) && entry[4]) {
    return strtol((char[]){entry[4], entry[5], 0}, NULL, 16) - FIRST_UUID_BYTE;
  }
  return *entry >= '0' && *entry <= '9' ? strtol(entry, NULL, 10) : -1;
}

static void add_device(int gpu) {
  contexts[device_count] = (struct CUctx_st){.view = {.gpu = gpu}, .device = device_count};
  device_count++;
}

static void find_devices(void) {
  int gpus = sim_world->machine.gpus;
  const char *entry = getenv("CUDA_VISIBLE_DEVICES");
  for (int gpu = 0; !entry && gpu < gpus; gpu++) add_device(gpu);
  while (entry && device_count < gpus && named_gpu(entry) >= 0 && named_gpu(entry) < gpus) {
    add_device((int)named_gpu(entry));
    entry = strchr(entry, ',');
    if (entry) entry++;
  }
}

CUresult cuInit(unsigned flags) {
  SIM_CALL();
  SIM_REQUIRE(flags == 0, INVALID_VALUE);
  if (!device_count) find_devices();
  SIM_REQUIRE(device_count, NO_DEVICE);
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  SIM_CALL();
  *version = sim_world->machine.driver_version;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  SIM_CALL();
  *count = device_count;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  SIM_CALL();
  SIM_REQUIRE(exists(ordinal), INVALID_DEVICE);
  *device = ordinal;
  return CUDA_SUCCESS;
}

static int attribute_of(int gpu, CUdevice_attribute attribute) {
  const sim_machine *machine = &sim_world->machine;
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return machine->compute_capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return machine->compute_capability % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return machine->sms_of_gpu[gpu];
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
      return sim_has_sm90();
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
      return true;  // processes that share a GPU run at once
    case CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED:
      return (int)(machine->multicast_gpus >> gpu & 1);
    case CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID:
      return -1;
    default:
      sim_fault("device attribute %d is not simulated", (int)attribute);
  }
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  SIM_CALL_ON_DEVICE(device);
  *value = attribute_of(gpu_of(device), attribute);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  SIM_CALL_ON_DEVICE(device);
  (void)snprintf(name, (size_t)length, "Simulated sm_%d", sim_world->machine.compute_capability);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  SIM_CALL_ON_DEVICE(device);
  memset(uuid->bytes, FIRST_UUID_BYTE + gpu_of(device), sizeof uuid->bytes);
  return CUDA_SUCCESS;
}

// In a PCI domain that no machine has, so that sysfs names no NUMA node.
CUresult cuDeviceGetPCIBusId(char *id, int length, CUdevice device) {
  SIM_CALL_ON_DEVICE(device);
  (void)snprintf(id, (size_t)length, "FFFF:%02X:00.0", gpu_of(device));
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
  SIM_CALL();
  SIM_REQUIRE(exists(device) && exists(peer), INVALID_DEVICE);
  *can = sim_can_access_peer(gpu_of(device), gpu_of(peer));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attribute, CUdevice device,
                                 CUdevice peer) {
  SIM_CALL();
  SIM_REQUIRE(exists(device) && exists(peer) && device != peer, INVALID_DEVICE);
  if (attribute != CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED) {
    sim_fault("link attribute %d is not simulated", (int)attribute);
  }
  *value = sim_can_access_peer(gpu_of(device), gpu_of(peer)) && !sim_world->machine.pcie;
  return CUDA_SUCCESS;
}

// ---- Contexts -----------------------------------------------------------------------------------

CUresult cuDevicePrimaryCtxRetain(CUcontext *result, CUdevice device) {
  SIM_CALL_ON_DEVICE(device);
  CUcontext context = *result = &contexts[device];
  if (!context->legacy) context->legacy = sim_new_stream(&context->view);
  context->retains++;
  sim_resource_counts.contexts++;
  return CUDA_SUCCESS;
}

static void disable_peer_access(CUcontext context) {
  context->view.peers = 0;
  for (CUcontext other = contexts; other < contexts + device_count; other++) {
    other->view.peers &= (uint16_t)~(1U << context->view.gpu);
  }
}

static void deactivate(CUcontext context) {
  sim_wait_for_gpu(&context->view, "cuDevicePrimaryCtxRelease");
  if (context->retains) return;  // another thread retained it meanwhile
  sim_release_memory_of(context);
  disable_peer_access(context);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  SIM_CALL_ON_DEVICE(device);
  CUcontext context = &contexts[device];
  sim_wait_for_gpu(&context->view, "cuDevicePrimaryCtxReset");
  sim_reset_memory_of(context);
  sim_destroy_streams_and_events_of(context);
  sim_destroy_functions_of(context);
  disable_peer_access(context);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  SIM_CALL_ON_DEVICE(device);
  SIM_REQUIRE(contexts[device].retains, INVALID_CONTEXT);
  sim_resource_counts.contexts--;
  if (--contexts[device].retains == 0) deactivate(&contexts[device]);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  SIM_CALL();
  *context = sim_current_context();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  SIM_CALL();
  if (depth) depth--;
  if (context) stack[depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  SIM_CALL();
  SIM_REQUIRE(context, INVALID_CONTEXT);
  if (depth == MAX_CONTEXT_DEPTH) sim_fault("%d contexts pushed and not popped", depth);
  stack[depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  SIM_CALL();
  SIM_REQUIRE(depth, INVALID_CONTEXT);
  depth--;
  if (context) *context = stack[depth];
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  SIM_CALL_IN_CONTEXT();
  *device = context->device;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevResource(CUcontext context, CUdevResource *resource, CUdevResourceType type) {
  SIM_CALL();
  SIM_REQUIRE(context, INVALID_CONTEXT);
  SIM_REQUIRE(type == CU_DEV_RESOURCE_TYPE_SM, INVALID_VALUE);
  *resource = (CUdevResource){.type = type};
  resource->sm.smCount = (unsigned)sim_world->machine.sms_of_gpu[context->view.gpu];
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
  SIM_CALL_IN_CONTEXT();
  SIM_TRY(sim_forbid_in_captures_of(context));
  sim_wait_for_gpu(&context->view, "cuCtxSynchronize");
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  SIM_CALL_IN_CONTEXT();
  SIM_REQUIRE(peer && peer->retains, INVALID_CONTEXT);
  SIM_REQUIRE(flags == 0, INVALID_VALUE);
  sim_gpu_view *view = &context->view;
  SIM_REQUIRE(sim_can_access_peer(view->gpu, peer->view.gpu), PEER_ACCESS_UNSUPPORTED);
  SIM_REQUIRE(!(view->peers >> peer->view.gpu & 1), PEER_ACCESS_ALREADY_ENABLED);
  view->peers |= (uint16_t)(1U << peer->view.gpu);
  return CUDA_SUCCESS;
}

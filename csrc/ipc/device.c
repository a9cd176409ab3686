#include "csrc/ipc/device.h"

#include <numa.h>
#include <numaif.h>
#include <sys/stat.h>
#include <unistd.h>

#include "csrc/base/error.h"
#include "csrc/base/hash.h"

static allsum_status find_device(int number, CUdevice *handle) {
  ALLSUM_TRY(allsum_driver_load());
  if (number == ALLSUM_CURRENT_DEVICE) {
    CUcontext current = NULL;
    ALLSUM_TRY(ALLSUM_CU(CtxGetCurrent, &current));
    if (current) return ALLSUM_CU(CtxGetDevice, handle);
    return ALLSUM_REFUSE("no CUDA context is current; call cudaSetDevice, or name a device");
  }
  int count = 0;
  ALLSUM_TRY(ALLSUM_CU(DeviceGetCount, &count));
  if (number >= 0 && number < count) return ALLSUM_CU(DeviceGet, handle, number);
  return ALLSUM_REFUSE("device is %d, but the visible GPUs are 0 to %d", number, count - 1);
}

static allsum_status find_numa_node(CUdevice handle, int *node) {
  ALLSUM_TRY(ALLSUM_CU(DeviceGetAttribute, node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, handle));
  if (numa_available() < 0 || *node > numa_max_node()) *node = -1;
  return ALLSUM_OK;
}

static allsum_status find_context(allsum_device *device, int number) {
  if (number == ALLSUM_CURRENT_DEVICE) return ALLSUM_CU(CtxGetCurrent, &device->context);
  ALLSUM_TRY(ALLSUM_CU(DevicePrimaryCtxRetain, &device->context, device->handle));
  device->holds_primary = true;
  return ALLSUM_OK;
}

// A green context or an MPS limit leaves a context fewer SMs than the device has.
static allsum_status count_sms(allsum_device *device) {
  CUdevResource share = {0};
  ALLSUM_TRY(ALLSUM_CU(DeviceGetAttribute, &device->sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                       device->handle));
  ALLSUM_TRY(ALLSUM_CU(CtxGetDevResource, device->context, &share, CU_DEV_RESOURCE_TYPE_SM));
  if ((int)share.sm.smCount < device->sms) device->sms = (int)share.sm.smCount;
  return ALLSUM_OK;
}

static uint64_t identify_process(void) {
  struct stat pid_namespace = {0};
  stat("/proc/self/ns/pid", &pid_namespace);  // containers may share a machine and a pid
  return allsum_hash(allsum_hash(0, pid_namespace.st_ino), (uint64_t)getpid());
}

static allsum_status mark_context(allsum_device *device) {
  bool pushed = false;
  ALLSUM_TRY(allsum_context_enter(device->context, &pushed));
  allsum_status status = ALLSUM_CU(MemAlloc, &device->marker.address, 1);
  if (status == ALLSUM_OK) status = allsum_get_allocation_id(&device->marker);
  allsum_context_leave(pushed);
  return status;
}

allsum_status allsum_device_open(allsum_device *device, int number) {
  device->process = identify_process();
  ALLSUM_TRY(find_device(number, &device->handle));
  int major = 0;
  ALLSUM_TRY(ALLSUM_CU(DeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                       device->handle));
  if (major < 8) {
    return ALLSUM_FAIL(ALLSUM_ERROR_UNSUPPORTED,
                       "device %d has compute capability %d.x; allsum needs 8.0 or later",
                       device->handle, major);
  }
  device->is_sm90 = major >= 9;
  ALLSUM_TRY(ALLSUM_CU(DeviceGetAttribute, &device->has_multicast,
                       CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, device->handle));
  ALLSUM_TRY(ALLSUM_CU(DeviceGetUuid, &device->uuid, device->handle));
  ALLSUM_TRY(find_numa_node(device->handle, &device->numa_node));
  ALLSUM_TRY(find_context(device, number));
  ALLSUM_TRY(mark_context(device));
  return count_sms(device);
}

void allsum_device_close(allsum_device *device) {
  bool pushed = false;
  if (device->marker.address && !allsum_device_has_lost_context(device) &&
      allsum_context_enter(device->context, &pushed) == ALLSUM_OK) {
    allsum_cu.MemFree(device->marker.address);
  }
  allsum_context_leave(pushed);
  if (device->holds_primary) allsum_cu.DevicePrimaryCtxRelease(device->handle);
  *device = (allsum_device){0};
}

allsum_status allsum_context_enter(CUcontext context, bool *pushed) {
  CUcontext current = NULL;
  *pushed = false;
  ALLSUM_TRY(ALLSUM_CU(CtxGetCurrent, &current));
  if (current == context) return ALLSUM_OK;
  ALLSUM_TRY(ALLSUM_CU(CtxPushCurrent, context));
  *pushed = true;
  return ALLSUM_OK;
}

void allsum_context_leave(bool pushed) {
  CUcontext popped = NULL;
  if (pushed) allsum_cu.CtxPopCurrent(&popped);
}

allsum_status allsum_pin(void *pages, size_t bytes, void **on_device) {
  ALLSUM_TRY(ALLSUM_CU(MemHostRegister, pages, bytes, CU_MEMHOSTREGISTER_DEVICEMAP));
  CUdeviceptr address = 0;
  allsum_status status = ALLSUM_CU(MemHostGetDevicePointer, &address, pages, 0);
  if (status == ALLSUM_OK) *on_device = (void *)address;
  if (status != ALLSUM_OK) allsum_cu.MemHostUnregister(pages);
  return status;
}

allsum_status allsum_get_allocation_id(allsum_allocation *allocation) {
  return ALLSUM_CU(PointerGetAttribute, &allocation->id, CU_POINTER_ATTRIBUTE_BUFFER_ID,
                   allocation->address);
}

// Any other error, such as an earlier kernel's, says nothing of the memory.
bool allsum_is_freed(allsum_allocation allocation) {
  unsigned long long id = 0;
  CUresult result =
      allsum_cu.PointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, allocation.address);
  return result == CUDA_SUCCESS
             ? id != allocation.id
             : result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_CONTEXT_IS_DESTROYED ||
                   result == CUDA_ERROR_DEINITIALIZED;
}

bool allsum_device_has_lost_context(const allsum_device *device) {
  return device->marker.id && allsum_is_freed(device->marker);
}

allsum_status allsum_device_enter(const allsum_device *device, bool *pushed) {
  if (!allsum_device_has_lost_context(device)) return allsum_context_enter(device->context, pushed);
  return ALLSUM_FAIL(ALLSUM_ERROR_CUDA,
                     "the communicator's CUDA context on device %d has been reset or destroyed",
                     device->handle);
}

// mbind, since numa_tonode_memory prints when a container forbids the call.
void allsum_device_prefer_node(const allsum_device *device, void *pages, size_t bytes) {
  if (device->numa_node < 0) return;
  struct bitmask *nodes = numa_allocate_nodemask();
  numa_bitmask_setbit(nodes, (unsigned)device->numa_node);
  mbind(pages, bytes, MPOL_PREFERRED, nodes->maskp, nodes->size + 1, 0);
  numa_free_nodemask(nodes);
}

allsum_status allsum_bind_thread(int device) {
  CUdevice handle = 0;
  int node = -1;
  ALLSUM_TRY(find_device(device, &handle));
  ALLSUM_TRY(find_numa_node(handle, &node));
  if (node < 0 || numa_run_on_node(node) == 0) return ALLSUM_OK;
  return ALLSUM_FAIL_OS("cannot run on NUMA node %d of device %d", node, handle);
}

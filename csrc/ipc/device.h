// A rank's GPU and context, and where they sit in the machine.
#pragma once

#include <stdbool.h>
#include <string.h>

#include "csrc/base/driver.h"

// Device memory, with an id that is unique for the life of the process.
typedef struct {
  CUdeviceptr address;
  unsigned long long id;
} allsum_allocation;

typedef struct {
  CUdevice handle;
  CUcontext context;  // NULL until opened
  bool holds_primary;
  // A byte that lasts as long as the context, whose own handle may dangle or serve a new one.
  allsum_allocation marker;
  uint64_t process;  // tells this one apart from the others on the machine
  CUuuid uuid;
  int sms;            // that this context may use
  int numa_node;      // -1 if unknown
  bool is_sm90;       // or later, and so are the kernels: has clusters and PDL
  int has_multicast;  // which allsum does not use, but other libraries do
} allsum_device;

// `number` may be ALLSUM_CURRENT_DEVICE. Close the device even if this fails.
allsum_status allsum_device_open(allsum_device *device, int number);
void allsum_device_close(allsum_device *device);

// Makes `context` current until allsum_context_leave, which takes `*pushed`.
allsum_status allsum_context_enter(CUcontext context, bool *pushed);
void allsum_context_leave(bool pushed);

// The same for a device's context, unless the program has reset or destroyed it.
allsum_status allsum_device_enter(const allsum_device *device, bool *pushed);
bool allsum_device_has_lost_context(const allsum_device *device);

// Registers host pages, for cuMemHostUnregister. Leaves `*on_device` as it is if that fails.
allsum_status allsum_pin(void *pages, size_t bytes, void **on_device);

allsum_status allsum_get_allocation_id(allsum_allocation *allocation);

// Whether the memory has been freed. Its address may be someone else's then.
bool allsum_is_freed(allsum_allocation allocation);

static inline bool allsum_is_same_gpu(const CUuuid *a, const CUuuid *b) {
  return memcmp(a, b, sizeof *a) == 0;
}

// Asks for untouched pages to be put on the device's NUMA node. Placement is never a reason to
// fail.
void allsum_device_prefer_node(const allsum_device *device, void *pages, size_t bytes);

// A rank's GPU and context, and where they sit in the machine.
#ifndef ALLSUM_IPC_DEVICE_H
#define ALLSUM_IPC_DEVICE_H

#include <stdbool.h>

#include "csrc/ipc/driver.h"

typedef struct {
  CUdevice handle;
  CUcontext context;  // NULL until opened
  bool holds_primary;
  CUuuid uuid;
  int sms;            // that this context may use
  int numa_node;      // -1 if unknown
  bool is_sm90;       // or later: has clusters and PDL
  int has_multicast;  // which allsum does not use, but other libraries do
} allsum_device;

// `number` may be ALLSUM_CURRENT_DEVICE. Close the device even if this fails.
allsum_status allsum_device_open(allsum_device *device, int number);
void allsum_device_close(allsum_device *device);

// Makes `context` current until allsum_context_leave, which takes `*pushed`.
allsum_status allsum_context_enter(CUcontext context, bool *pushed);
void allsum_context_leave(bool pushed);

// Asks for untouched pages to be put on the device's NUMA node. Placement is never a reason to
// fail.
void allsum_device_prefer_node(const allsum_device *device, void *pages, size_t bytes);

#endif  // ALLSUM_IPC_DEVICE_H

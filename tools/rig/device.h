// The CUDA driver for tests, examples and benchmarks. Any failure ends the process with a message.
#ifndef ALLSUM_RIG_DEVICE_H
#define ALLSUM_RIG_DEVICE_H

#include <stdbool.h>
#include <stddef.h>

#include "csrc/ipc/driver.h"

#define RIG_DRIVER_CALLS(X)                 \
  ALLSUM_DRIVER_CALLS(X)                    \
  X(ThreadExchangeStreamCaptureMode, 10010) \
  X(DevicePrimaryCtxReset, 11000)           \
  X(DeviceGetName, 2000)                    \
  X(DeviceCanAccessPeer, 4000)              \
  X(DeviceGetP2PAttribute, 8000)            \
  X(CtxSetCurrent, 4000)                    \
  X(MemGetInfo, 3020)                       \
  X(MemAllocAsync, 11020)                   \
  X(MemFreeAsync, 11020)                    \
  X(MemcpyHtoDAsync, 3020)                  \
  X(MemcpyDtoHAsync, 3020)                  \
  X(StreamQuery, 2000)                      \
  X(EventElapsedTime, 12080)

typedef struct {
  RIG_DRIVER_CALLS(ALLSUM_DRIVER_FIELD)
} rig_driver;

// Valid once rig_device_count has returned more than 0.
extern rig_driver rig_cu;

void rig_check_cuda(CUresult result, const char *call, const char *file, int line);
void rig_check_allsum(allsum_status status, const char *call, const char *file, int line);

#define RIG_CU(name, ...) rig_check_cuda(rig_cu.name(__VA_ARGS__), "cu" #name, __FILE__, __LINE__)
#define RIG_OK(call) rig_check_allsum(call, #call, __FILE__, __LINE__)

// Loads the driver. 0 if there is no driver or no GPU.
int rig_device_count(void);

// Weakest first.
typedef enum { RIG_NO_LINK, RIG_PCIE, RIG_NVLINK } rig_link;

// Between two different devices. The driver does not name the link: native atomics stand for
// NVLink.
rig_link rig_link_between(int device, int peer);

// Makes the device's primary context current on this thread.
void rig_use_device(int device);

CUstream rig_stream(void);
void *rig_alloc(size_t bytes);
void rig_free(void *buffer);

// Both copy after the stream's earlier work, and wait for the copy.
void rig_upload(void *device, const void *host, size_t bytes, CUstream stream);
void rig_download(void *host, const void *device, size_t bytes, CUstream stream);

void rig_begin_capture(CUstream stream);
CUgraphExec rig_end_capture(CUstream stream);

// Loads a kernel of an embedded image into the current context.
CUfunction rig_kernel(const void *image, const char *name);

// Launches a kernel whose one parameter is `*args`.
void rig_launch(CUfunction kernel, unsigned blocks, unsigned threads, void *args, bool pdl,
                CUstream stream);

#endif  // ALLSUM_RIG_DEVICE_H

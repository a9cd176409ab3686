// The CUDA driver for tests, examples and benchmarks. Any failure ends the process with a message.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "csrc/base/driver.h"

#define GPU_DRIVER_CALLS(X)       \
  ALLSUM_DRIVER_CALLS(X)          \
  X(DevicePrimaryCtxReset, 11000) \
  X(DeviceGetName, 2000)          \
  X(DeviceCanAccessPeer, 4000)    \
  X(DeviceGetP2PAttribute, 8000)  \
  X(CtxSetCurrent, 4000)          \
  X(MemGetInfo, 3020)             \
  X(MemAllocAsync, 11020)         \
  X(MemFreeAsync, 11020)          \
  X(MemcpyHtoDAsync, 3020)        \
  X(MemcpyDtoHAsync, 3020)        \
  X(StreamQuery, 2000)            \
  X(EventElapsedTime, 12080)

typedef struct {
  GPU_DRIVER_CALLS(ALLSUM_DRIVER_FIELD)
} gpu_driver;

// Valid once gpu_count has returned more than 0.
extern gpu_driver gpu_cu;

void gpu_check_cuda(CUresult result, const char *call, const char *file, int line);
void gpu_check_allsum(allsum_status status, const char *call, const char *file, int line);

#define CU_CHECK(name, ...) gpu_check_cuda(gpu_cu.name(__VA_ARGS__), "cu" #name, __FILE__, __LINE__)
#define ALLSUM_CHECK(call) gpu_check_allsum(call, #call, __FILE__, __LINE__)

// Loads the driver. 0 if there is no driver or no GPU.
int gpu_count(void);

// Weakest first.
typedef enum { GPU_NO_LINK, GPU_PCIE, GPU_NVLINK } gpu_link;

// Between two different devices. The driver does not name links, so native atomics mean NVLink.
gpu_link gpu_link_between(int device, int peer);

// Makes the device's primary context current on this thread.
void gpu_use(int device);

CUstream gpu_new_stream(void);
void *gpu_alloc(size_t bytes);
void gpu_free(void *buffer);

// Both copy after the stream's earlier work, and wait for the copy.
void gpu_upload(void *device, const void *host, size_t bytes, CUstream stream);
void gpu_download(void *host, const void *device, size_t bytes, CUstream stream);

// Makes `waiter` wait for the work that `stream` has so far. In a capture, this forks or joins.
void gpu_stream_wait_for(CUstream waiter, CUstream stream);

void gpu_begin_capture(CUstream stream);
CUgraphExec gpu_end_capture(CUstream stream);

// Loads a kernel of an embedded image into the current context.
CUfunction gpu_kernel(const void *image, const char *name);

// Launches a kernel whose one parameter is `*args`.
void gpu_launch(CUfunction kernel, unsigned blocks, unsigned threads, void *args, bool pdl,
                CUstream stream);

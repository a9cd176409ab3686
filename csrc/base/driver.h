// The CUDA driver, reached through one table that is filled at run time.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "allsum.h"

// X(name, the CUDA version whose signature is used)
#define ALLSUM_DRIVER_CALLS(X)                       \
  X(Init, 2000)                                      \
  X(DriverGetVersion, 2020)                          \
  X(GetErrorName, 6000)                              \
  X(DeviceGet, 2000)                                 \
  X(DeviceGetCount, 2000)                            \
  X(DeviceGetAttribute, 2000)                        \
  X(DeviceGetUuid, 11040)                            \
  X(DeviceGetPCIBusId, 4010)                         \
  X(DevicePrimaryCtxRetain, 7000)                    \
  X(DevicePrimaryCtxRelease, 11000)                  \
  X(CtxGetCurrent, 4000)                             \
  X(CtxGetDevice, 2000)                              \
  X(CtxGetDevResource, 12040)                        \
  X(CtxPushCurrent, 4000)                            \
  X(CtxPopCurrent, 4000)                             \
  X(CtxSynchronize, 2000)                            \
  X(CtxEnablePeerAccess, 4000)                       \
  X(MemAlloc, 3020)                                  \
  X(MemFree, 3020)                                   \
  X(MemHostRegister, 6050)                           \
  X(MemHostUnregister, 4000)                         \
  X(MemHostGetDevicePointer, 3020)                   \
  X(MemsetD8Async, 3020)                             \
  X(MemcpyDtoDAsync, 3020)                           \
  X(Memcpy2DAsync, 3020)                             \
  X(PointerGetAttribute, 4000)                       \
  X(IpcGetMemHandle, 4010)                           \
  X(IpcOpenMemHandle, 11000)                         \
  X(IpcCloseMemHandle, 4010)                         \
  X(StreamCreate, 2000)                              \
  X(StreamDestroy, 4000)                             \
  X(StreamSynchronize, 2000)                         \
  X(StreamIsCapturing, 10000)                        \
  X(StreamGetCaptureInfo, 12030)                     \
  X(StreamUpdateCaptureDependencies, 12030)          \
  X(StreamBeginCapture, 10010)                       \
  X(StreamEndCapture, 10000)                         \
  X(StreamGetId, 12000)                              \
  X(StreamWaitEvent, 3020)                           \
  X(EventCreate, 2000)                               \
  X(EventRecord, 2000)                               \
  X(EventSynchronize, 2000)                          \
  X(EventDestroy, 4000)                              \
  X(GraphAddEventWaitNode, 11010)                    \
  X(GraphAddEventRecordNode, 11010)                  \
  X(GraphAddDependencies, 12030)                     \
  X(GraphRemoveDependencies, 12030)                  \
  X(GraphRetainUserObject, 11030)                    \
  X(GraphInstantiateWithFlags, 11040)                \
  X(GraphLaunch, 10000)                              \
  X(GraphExecDestroy, 10000)                         \
  X(GraphDestroy, 10000)                             \
  X(UserObjectCreate, 11030)                         \
  X(UserObjectRelease, 11030)                        \
  X(LibraryLoadData, 12000)                          \
  X(LibraryGetKernel, 12000)                         \
  X(KernelGetFunction, 12000)                        \
  X(FuncLoad, 12040)                                 \
  X(FuncGetAttribute, 2020)                          \
  X(OccupancyMaxActiveBlocksPerMultiprocessor, 6050) \
  X(OccupancyMaxActiveClusters, 11070)               \
  X(LaunchKernelEx, 11060)

#define ALLSUM_DRIVER_FIELD(name, version) PFN_cu##name##_v##version name;
typedef struct {
  ALLSUM_DRIVER_CALLS(ALLSUM_DRIVER_FIELD)
} allsum_driver;

// Valid once allsum_driver_load has succeeded.
extern allsum_driver allsum_cu;

// Fills the table and initialises CUDA.
allsum_status allsum_driver_load(void);

typedef struct {
  const char *name;
  int version;
} allsum_driver_call;
#define ALLSUM_DRIVER_CALL(name, version) {"cu" #name, version},

// Fills a struct of ALLSUM_DRIVER_FIELDs from the same list as ALLSUM_DRIVER_CALLs, which ends with
// a NULL name. Returns the name of a call that the driver lacks, or NULL.
const char *allsum_driver_fill(void *table, const allsum_driver_call *calls);

// Finds one driver call, such as "cuInit". NULL if there is no driver or it lacks the call.
// libcuda.c defines this, and so does the CPU simulator.
void *allsum_driver_symbol(const char *name, int version);

allsum_status allsum_driver_error(CUresult result, const char *call);

static inline allsum_status allsum_driver_check(CUresult result, const char *call) {
  return result == CUDA_SUCCESS ? ALLSUM_OK : allsum_driver_error(result, call);
}

// Makes a driver call, and turns its result into a status and an error text.
#define ALLSUM_CU(name, ...) allsum_driver_check(allsum_cu.name(__VA_ARGS__), "cu" #name)

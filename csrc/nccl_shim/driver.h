// The few CUDA driver calls that the front end makes for itself.
#ifndef ALLSUM_NCCL_SHIM_DRIVER_H
#define ALLSUM_NCCL_SHIM_DRIVER_H

#include <cuda.h>
#include <cudaTypedefs.h>
#include <stdbool.h>

#include "csrc/nccl_shim/abi.h"

// X(name, the CUDA version whose signature is used)
#define FRONT_DRIVER_CALLS(X)       \
  X(Init, 2000)                     \
  X(GetErrorName, 6000)             \
  X(DevicePrimaryCtxRetain, 7000)   \
  X(DevicePrimaryCtxRelease, 11000) \
  X(CtxPushCurrent, 4000)           \
  X(CtxPopCurrent, 4000)            \
  X(CtxSynchronize, 2000)           \
  X(EventCreate, 2000)              \
  X(EventRecord, 2000)              \
  X(EventDestroy, 4000)             \
  X(StreamWaitEvent, 3020)          \
  X(StreamGetCaptureInfo, 12030)    \
  X(GraphAddEventRecordNode, 11010) \
  X(GraphAddDependencies, 12030)    \
  X(GraphRemoveDependencies, 12030)

#define FRONT_DRIVER_FIELD(name, version) PFN_cu##name##_v##version name;
typedef struct {
  FRONT_DRIVER_CALLS(FRONT_DRIVER_FIELD)
} front_driver;

// Valid once front_load_driver has returned true.
extern front_driver front_cu;

bool front_load_driver(void);

nccl_result front_check_driver(CUresult result, const char *call);

#define FRONT_CU(name, ...) front_check_driver(front_cu.name(__VA_ARGS__), "cu" #name)

#define FRONT_TRY(call)                      \
  do {                                       \
    nccl_result tried = (call);              \
    if (tried != NCCL_SUCCESS) return tried; \
  } while (0)

#endif  // ALLSUM_NCCL_SHIM_DRIVER_H

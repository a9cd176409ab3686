#include "tools/rig/device.h"

#include <stdio.h>

#include "tools/rig/ranks.h"

rig_driver rig_cu;

void rig_check_cuda(CUresult result, const char *call, const char *file, int line) {
  if (result == CUDA_SUCCESS) return;
  const char *name = "an unknown error";
  rig_cu.GetErrorName(result, &name);
  (void)fprintf(stderr, "%s:%d: %s gave %s\n", file, line, call, name);
  rig_fail();
}

void rig_check_allsum(allsum_status status, const char *call, const char *file, int line) {
  if (status == ALLSUM_OK) return;
  (void)fprintf(stderr, "%s:%d: %s: %s\n", file, line, call, allsum_last_error());
  rig_fail();
}

int rig_device_count(void) {
  bool complete = true;
#define FILL(name, version)                                                           \
  rig_cu.name = (PFN_cu##name##_v##version)allsum_driver_symbol("cu" #name, version); \
  complete &= rig_cu.name != NULL;
  RIG_DRIVER_CALLS(FILL)
#undef FILL
  int count = 0;
  if (complete && rig_cu.Init(0) == CUDA_SUCCESS) RIG_CU(DeviceGetCount, &count);
  return count;
}

rig_link rig_link_between(int device, int peer) {
  CUdevice from = 0;
  CUdevice to = 0;
  int has = 0;
  RIG_CU(DeviceGet, &from, device);
  RIG_CU(DeviceGet, &to, peer);
  RIG_CU(DeviceCanAccessPeer, &has, from, to);
  if (!has) return RIG_NO_LINK;
  RIG_CU(DeviceGetP2PAttribute, &has, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, from, to);
  return has ? RIG_NVLINK : RIG_PCIE;
}

void rig_use_device(int device) {
  CUdevice handle = 0;
  CUcontext context = NULL;
  RIG_CU(DeviceGet, &handle, device);
  RIG_CU(DevicePrimaryCtxRetain, &context, handle);
  RIG_CU(CtxSetCurrent, context);
}

CUstream rig_stream(void) {
  CUstream stream = NULL;
  RIG_CU(StreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

void *rig_alloc(size_t bytes) {
  CUdeviceptr buffer = 0;
  RIG_CU(MemAlloc, &buffer, bytes);
  return (void *)buffer;
}

void rig_free(void *buffer) { RIG_CU(MemFree, (CUdeviceptr)buffer); }

void rig_upload(void *device, const void *host, size_t bytes, CUstream stream) {
  RIG_CU(MemcpyHtoDAsync, (CUdeviceptr)device, host, bytes, stream);
  RIG_CU(StreamSynchronize, stream);
}

void rig_download(void *host, const void *device, size_t bytes, CUstream stream) {
  RIG_CU(MemcpyDtoHAsync, host, (CUdeviceptr)device, bytes, stream);
  RIG_CU(StreamSynchronize, stream);
}

void rig_begin_capture(CUstream stream) {
  RIG_CU(StreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

CUgraphExec rig_end_capture(CUstream stream) {
  CUgraph graph = NULL;
  CUgraphExec executable = NULL;
  RIG_CU(StreamEndCapture, stream, &graph);
  RIG_CU(GraphInstantiateWithFlags, &executable, graph, 0);
  RIG_CU(GraphDestroy, graph);
  return executable;
}

CUfunction rig_kernel(const void *image, const char *name) {
  CUlibrary library = NULL;
  CUkernel kernel = NULL;
  CUfunction function = NULL;
  RIG_CU(LibraryLoadData, &library, image, NULL, NULL, 0, NULL, NULL, 0);
  RIG_CU(LibraryGetKernel, &kernel, library, name);
  RIG_CU(KernelGetFunction, &function, kernel);
  RIG_CU(FuncLoad, function);
  return function;
}

void rig_launch(CUfunction kernel, unsigned blocks, unsigned threads, void *args, bool pdl,
                CUstream stream) {
  CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
  CUlaunchConfig config = {blocks, 1, 1, threads, 1, 1, 0, stream, &attribute, pdl ? 1 : 0};
  RIG_CU(LaunchKernelEx, &config, kernel, &args, NULL);
}

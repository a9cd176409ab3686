#include "support/launcher/gpu.h"

#include <stdio.h>

#include "support/launcher/failure.h"

gpu_driver gpu_cu;

void gpu_check_cuda(CUresult result, const char *call, const char *file, int line) {
  if (result == CUDA_SUCCESS) return;
  const char *name = "an unknown error";
  gpu_cu.GetErrorName(result, &name);
  (void)fprintf(stderr, "%s:%d: %s gave %s\n", file, line, call, name);
  job_fail();
}

void gpu_check_allsum(allsum_status status, const char *call, const char *file, int line) {
  if (status == ALLSUM_OK) return;
  (void)fprintf(stderr, "%s:%d: %s: %s\n", file, line, call, allsum_last_error());
  job_fail();
}

int gpu_count(void) {
  static const allsum_driver_call calls[] = {GPU_DRIVER_CALLS(ALLSUM_DRIVER_CALL){0}};
  bool complete = !allsum_driver_fill(&gpu_cu, calls);
  int count = 0;
  if (complete && gpu_cu.Init(0) == CUDA_SUCCESS) CU_CHECK(DeviceGetCount, &count);
  return count;
}

gpu_link gpu_link_between(int device, int peer) {
  CUdevice from = 0;
  CUdevice to = 0;
  int has = 0;
  CU_CHECK(DeviceGet, &from, device);
  CU_CHECK(DeviceGet, &to, peer);
  CU_CHECK(DeviceCanAccessPeer, &has, from, to);
  if (!has) return GPU_NO_LINK;
  CU_CHECK(DeviceGetP2PAttribute, &has, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, from, to);
  return has ? GPU_NVLINK : GPU_PCIE;
}

void gpu_use(int device) {
  CUdevice handle = 0;
  CUcontext context = NULL;
  CU_CHECK(DeviceGet, &handle, device);
  CU_CHECK(DevicePrimaryCtxRetain, &context, handle);
  CU_CHECK(CtxSetCurrent, context);
}

CUstream gpu_new_stream(void) {
  CUstream stream = NULL;
  CU_CHECK(StreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

void *gpu_alloc(size_t bytes) {
  CUdeviceptr buffer = 0;
  CU_CHECK(MemAlloc, &buffer, bytes);
  return (void *)buffer;
}

void gpu_free(void *buffer) { CU_CHECK(MemFree, (CUdeviceptr)buffer); }

void gpu_upload(void *device, const void *host, size_t bytes, CUstream stream) {
  CU_CHECK(MemcpyHtoDAsync, (CUdeviceptr)device, host, bytes, stream);
  CU_CHECK(StreamSynchronize, stream);
}

void gpu_download(void *host, const void *device, size_t bytes, CUstream stream) {
  CU_CHECK(MemcpyDtoHAsync, host, (CUdeviceptr)device, bytes, stream);
  CU_CHECK(StreamSynchronize, stream);
}

void gpu_stream_wait_for(CUstream waiter, CUstream stream) {
  CUevent event = NULL;
  CU_CHECK(EventCreate, &event, CU_EVENT_DISABLE_TIMING);
  CU_CHECK(EventRecord, event, stream);
  CU_CHECK(StreamWaitEvent, waiter, event, 0);
  CU_CHECK(EventDestroy, event);
}

void gpu_begin_capture(CUstream stream) {
  CU_CHECK(StreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

CUgraphExec gpu_end_capture(CUstream stream) {
  CUgraph graph = NULL;
  CUgraphExec executable = NULL;
  CU_CHECK(StreamEndCapture, stream, &graph);
  CU_CHECK(GraphInstantiateWithFlags, &executable, graph, 0);
  CU_CHECK(GraphDestroy, graph);
  return executable;
}

CUfunction gpu_kernel(const void *image, const char *name) {
  CUlibrary library = NULL;
  CUkernel kernel = NULL;
  CUfunction function = NULL;
  CU_CHECK(LibraryLoadData, &library, image, NULL, NULL, 0, NULL, NULL, 0);
  CU_CHECK(LibraryGetKernel, &kernel, library, name);
  CU_CHECK(KernelGetFunction, &function, kernel);
  CU_CHECK(FuncLoad, function);
  return function;
}

void gpu_launch(CUfunction kernel, unsigned blocks, unsigned threads, void *args, bool pdl,
                CUstream stream) {
  CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
  CUlaunchConfig config = {blocks, 1, 1, threads, 1, 1, 0, stream, &attribute, pdl ? 1 : 0};
  CU_CHECK(LaunchKernelEx, &config, kernel, &args, NULL);
}

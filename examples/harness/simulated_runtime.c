// The CUDA runtime calls of all_reduce.c, on the simulator's driver. A failure ends the process.
#include <cuda_runtime_api.h>

#include "support/launcher/gpu.h"

const char *cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorNoDevice ? "no GPU" : "an unknown error";
}

cudaError_t cudaGetDeviceCount(int *count) {
  *count = gpu_count();
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device) {
  gpu_use(device);
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream) {
  *pStream = gpu_new_stream();
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  CU_CHECK(StreamSynchronize, stream);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
  *devPtr = gpu_alloc(size);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  (kind == cudaMemcpyHostToDevice ? gpu_upload : gpu_download)(dst, src, count, stream);
  return cudaSuccess;
}

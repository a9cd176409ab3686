// Makes a simulated GPU pass for PyTorch's CPU device. It is always current, its number is -1, its
// memory is the process's own, and a kernel is complete when its launch returns.
#include <pthread.h>
#include <string.h>

#include "csrc/base/driver.h"
#include "sim/driver/driver.h"
#include "sim/real_time/machine.h"

static CUdevice own_device;
static CUcontext own_context;  // NULL if no GPU is visible

static void open_device(void) {
  sim_join_machine();
  int count = 0;
  if (cuInit(0) != CUDA_SUCCESS || cuDeviceGetCount(&count) != CUDA_SUCCESS) return;
  own_device = sim_process % count;
  if (cuDevicePrimaryCtxRetain(&own_context, own_device) != CUDA_SUCCESS) return;
  sim_unify_memory(own_context->view.gpu);
}

static CUresult get_current_context(CUcontext *context) {
  SIM_TRY(cuCtxGetCurrent(context));
  return *context ? CUDA_SUCCESS : cuCtxSetCurrent(*context = own_context);
}

static CUresult get_current_device(CUdevice *device) {
  SIM_TRY(cuCtxGetDevice(device));
  if (*device == own_device) *device = CU_DEVICE_CPU;
  return CUDA_SUCCESS;
}

static CUdevice simulated(CUdevice device) { return device == CU_DEVICE_CPU ? own_device : device; }

static CUresult get_attribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  return cuDeviceGetAttribute(value, attribute, simulated(device));
}

static CUresult get_uuid(CUuuid *uuid, CUdevice device) {
  return cuDeviceGetUuid(uuid, simulated(device));
}

static CUresult retain_context(CUcontext *context, CUdevice device) {
  return cuDevicePrimaryCtxRetain(context, simulated(device));
}

static CUresult release_context(CUdevice device) {
  return cuDevicePrimaryCtxRelease(simulated(device));
}

static CUresult launch_and_wait(const CUlaunchConfig *config, CUfunction function,
                                void **parameters, void **extra) {
  SIM_TRY(cuLaunchKernelEx(config, function, parameters, extra));
  return cuStreamSynchronize(config->hStream);
}

static const struct {
  const char *name;
  void *function;
} replacements[] = {
    {"cuCtxGetCurrent", get_current_context},     {"cuCtxGetDevice", get_current_device},
    {"cuDeviceGetAttribute", get_attribute},      {"cuDeviceGetUuid", get_uuid},
    {"cuDevicePrimaryCtxRetain", retain_context}, {"cuDevicePrimaryCtxRelease", release_context},
    {"cuLaunchKernelEx", launch_and_wait},
};

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming): the linker's names
__typeof__(allsum_driver_symbol) __real_allsum_driver_symbol, __wrap_allsum_driver_symbol;

void *__wrap_allsum_driver_symbol(const char *name, int version) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_device);
  for (size_t i = 0; i < sizeof replacements / sizeof *replacements; i++) {
    if (!strcmp(replacements[i].name, name)) return replacements[i].function;
  }
  return __real_allsum_driver_symbol(name, version);
}
// NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming)

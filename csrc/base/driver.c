#include "csrc/base/driver.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "csrc/base/error.h"

allsum_driver allsum_cu;

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static bool table_is_full;

const char *allsum_driver_fill(void *table, const allsum_driver_call *calls) {
  for (char *field = table; calls->name; calls++, field += sizeof(void *)) {
    void *function = allsum_driver_symbol(calls->name, calls->version);
    if (!function) return calls->name;
    memcpy(field, &function, sizeof function);
  }
  return NULL;
}

// Kernels run on any driver of their toolkit's major version.
static allsum_status check_version(void) {
  PFN_cuDriverGetVersion_v2020 get_version =
      (PFN_cuDriverGetVersion_v2020)allsum_driver_symbol("cuDriverGetVersion", 2020);
  int version = 0;
  if (!get_version || get_version(&version) != CUDA_SUCCESS) {
    return ALLSUM_FAIL(ALLSUM_ERROR_UNSUPPORTED,
                       "no NVIDIA driver: libcuda.so.1 is missing, or older than CUDA 12");
  }
  if (version / 1000 >= CUDA_VERSION / 1000) return ALLSUM_OK;
  return ALLSUM_FAIL(ALLSUM_ERROR_UNSUPPORTED,
                     "the NVIDIA driver supports CUDA %d.%d, but this build needs CUDA %d "
                     "(driver 580 or later for CUDA 13)",
                     version / 1000, version % 1000 / 10, CUDA_VERSION / 1000);
}

allsum_status allsum_driver_load(void) {
  static const allsum_driver_call calls[] = {ALLSUM_DRIVER_CALLS(ALLSUM_DRIVER_CALL){0}};
  ALLSUM_TRY(check_version());
  pthread_mutex_lock(&table_lock);
  const char *missing = table_is_full ? NULL : allsum_driver_fill(&allsum_cu, calls);
  table_is_full = !missing;
  pthread_mutex_unlock(&table_lock);
  if (missing) {
    return ALLSUM_FAIL(ALLSUM_ERROR_UNSUPPORTED, "the NVIDIA driver is too old: it lacks %s",
                       missing);
  }
  CUresult result = allsum_cu.Init(0);
  if (result == CUDA_ERROR_NO_DEVICE) {
    return ALLSUM_FAIL(ALLSUM_ERROR_UNSUPPORTED, "no GPU is visible; check CUDA_VISIBLE_DEVICES");
  }
  return allsum_driver_check(result, "cuInit");
}

allsum_status allsum_driver_error(CUresult result, const char *call) {
  const char *name = NULL;
  allsum_cu.GetErrorName(result, &name);
  return ALLSUM_FAIL(ALLSUM_ERROR_CUDA, "%s failed with %s (%d)", call,
                     name ? name : "an unknown error", (int)result);
}

#include "csrc/nccl_shim/driver.h"

#include <pthread.h>

#include "csrc/nccl_shim/libraries.h"
#include "csrc/nccl_shim/report.h"

front_driver front_cu;

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_loaded;

static bool fill_table(void) {
  bool is_complete = true;
#define FILL(name, version)                                                            \
  front_cu.name = (PFN_cu##name##_v##version)front_driver_symbol("cu" #name, version); \
  is_complete &= front_cu.name != NULL;
  FRONT_DRIVER_CALLS(FILL)
#undef FILL
  return is_complete;
}

bool front_load_driver(void) {
  pthread_mutex_lock(&table_lock);
  if (!is_loaded) is_loaded = fill_table() && front_cu.Init(0) == CUDA_SUCCESS;
  bool result = is_loaded;
  pthread_mutex_unlock(&table_lock);
  return result;
}

nccl_result front_check_driver(CUresult result, const char *call) {
  if (result == CUDA_SUCCESS) return NCCL_SUCCESS;
  const char *name = NULL;
  front_cu.GetErrorName(result, &name);
  return front_fail(NCCL_CUDA_ERROR, "%s failed with %s", call, name ? name : "an unknown error");
}

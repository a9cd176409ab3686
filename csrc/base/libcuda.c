// The real driver. The library has no link-time dependency on it, so it loads without a GPU.
#include <dlfcn.h>

#include "csrc/base/driver.h"

void *allsum_driver_symbol(const char *name, int version) {
  void *libcuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE);
  if (!libcuda) return NULL;
  PFN_cuGetProcAddress_v12000 find =
      (PFN_cuGetProcAddress_v12000)dlsym(libcuda, "cuGetProcAddress_v2");
  void *symbol = NULL;
  if (find) find(name, &symbol, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
  dlclose(libcuda);
  return symbol;
}

// Hands the kernels to PyTorch's dispatcher.
#include "python/native/exports.h"
#include "python/native/kernels.h"

static const char *implement(const char *key, const named_kernel *kernels) {
  torch_library *library = NULL;  // never freed, which would take the kernels away again
  if (torch.open_library("allsum", key, __FILE__, __LINE__, &library) != 0) return key;
  for (; kernels->name; kernels++) {
    if (torch.implement(library, kernels->name, kernels->kernel, TORCH_STACK_VERSION) != 0) {
      return kernels->name;
    }
  }
  return NULL;
}

const char *allsum_torch_register(void *torch_handle) {
  const char *failed = torch_load(torch_handle);
  // CPU tensors come here too, for an error that names the argument.
  const char *const keys[] = {"CUDA", "CPU"};
  for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
    if (!failed) failed = implement(keys[i], collective_kernels);
    if (!failed) failed = implement(keys[i], fusion_kernels);
  }
  return failed;
}

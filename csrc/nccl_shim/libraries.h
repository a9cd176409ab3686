// Finds NCCL and the CUDA driver in the process. This is the seam that the tests replace.
#ifndef ALLSUM_NCCL_SHIM_LIBRARIES_H
#define ALLSUM_NCCL_SHIM_LIBRARIES_H

#include <stdbool.h>

// Both give NULL if the library or the name is missing.
void *front_nccl_symbol(const char *name);
void *front_driver_symbol(const char *name, int version);

// Whether `address` is in the code of the NCCL that front_nccl_symbol has found.
bool front_is_nccl_code(const void *address);

#endif  // ALLSUM_NCCL_SHIM_LIBRARIES_H

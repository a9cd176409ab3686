// Finds NCCL in the process. The tests replace this with a fake.
#pragma once

#include <stdbool.h>

// NULL if the library or the name is missing.
void *shim_nccl_symbol(const char *name);

// Whether `address` is in the code of the NCCL that shim_nccl_symbol has found.
bool shim_is_nccl_code(const void *address);

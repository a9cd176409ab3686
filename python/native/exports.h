// What allsum/_library.py calls.
#ifndef ALLSUM_PYTHON_EXPORTS_H
#define ALLSUM_PYTHON_EXPORTS_H

#include <stdbool.h>

#include "allsum.h"

#pragma GCC visibility push(default)

// Gives the operators their kernels. Returns the name of what PyTorch lacks or refused, or NULL.
const char *allsum_torch_register(void *torch_handle);

// Lets operators find `comm` by a name that no other has. Fails only for want of memory.
bool allsum_torch_add_group(const char *name, allsum_comm *comm);

void allsum_torch_remove_group(const char *name);

// allsum_skip on PyTorch's current stream. Does nothing if no communicator has that name.
void allsum_torch_skip(const char *group);

#pragma GCC visibility pop

#endif  // ALLSUM_PYTHON_EXPORTS_H

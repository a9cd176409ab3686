// The kernels of the operators that write into given tensors. allsum/_ops.py has their schemas.
#ifndef ALLSUM_PYTHON_KERNELS_H
#define ALLSUM_PYTHON_KERNELS_H

#include "python/native/torch_abi.h"

typedef struct {
  const char *name;
  torch_kernel kernel;
} named_kernel;

// Each list ends with a NULL name.
extern const named_kernel collective_kernels[];
extern const named_kernel fusion_kernels[];

// Defines the kernel NAME_out, whose body is `run(stack, "NAME", ...)`.
#define DEFINE_KERNEL(name, run, ...)                                                \
  static void name##_out(torch_value *stack, uint64_t arguments, uint64_t results) { \
    (void)arguments, (void)results;                                                  \
    run(stack, #name, __VA_ARGS__);                                                  \
  }

#define KERNEL(name) {#name "_out", name##_out}

#endif  // ALLSUM_PYTHON_KERNELS_H

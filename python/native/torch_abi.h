// The part of PyTorch's stable C interface that the operators use. Its own headers are C++, and
// looking the functions up at run time lets the package build without PyTorch.
#ifndef ALLSUM_PYTHON_TORCH_ABI_H
#define ALLSUM_PYTHON_TORCH_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The layout of the argument stack that this code reads: that of PyTorch 2.11.
#define TORCH_STACK_VERSION (2ULL << 56 | 11ULL << 48)

typedef struct torch_tensor torch_tensor;
typedef struct torch_string torch_string;
typedef struct torch_library torch_library;

// One argument on the stack. The kernel owns what it points to.
typedef union torch_value {
  torch_tensor *tensor;
  torch_string *string;
  union torch_value *optional;  // NULL for None
  int64_t integer;
  double real;
} torch_value;

typedef void (*torch_kernel)(torch_value *stack, uint64_t arguments, uint64_t results);

// Each int32_t result is 0 on success, except for the dtype codes.
typedef struct {
  int32_t (*open_library)(const char *space, const char *key, const char *file, uint32_t line,
                          torch_library **);
  int32_t (*implement)(torch_library *, const char *name, torch_kernel, uint64_t version);
  void (*check)(bool holds, const char *function, const char *file, uint32_t line, const char *why);
  int32_t (*text)(torch_string *, const char **);
  int32_t (*delete_string)(torch_string *);
  int32_t (*delete_tensor)(torch_tensor *);
  void (*delete_optional)(void *);
  int32_t (*data)(torch_tensor *, void **);
  int32_t (*dim)(torch_tensor *, int64_t *);
  int32_t (*sizes)(torch_tensor *, int64_t **);
  int32_t (*strides)(torch_tensor *, int64_t **);
  int32_t (*dtype)(torch_tensor *, int32_t *);
  int32_t (*device_type)(torch_tensor *, int32_t *);
  int32_t (*device_index)(torch_tensor *, int32_t *);
  size_t (*element_bytes)(int32_t dtype);
  int32_t (*empty)(int64_t dim, const int64_t *sizes, const int64_t *strides, int32_t dtype,
                   int32_t device_type, int32_t device_index, torch_tensor **);
  int32_t (*copy)(torch_tensor *to, torch_tensor *from, int32_t non_blocking);
  int32_t (*cpu)(void);
  int32_t (*float16)(void);
  int32_t (*bfloat16)(void);
  int32_t (*float32)(void);
  int32_t (*int32)(void);
  int32_t (*int64)(void);
  int32_t (*current_stream)(int32_t device_index, void **);  // NULL in a build without CUDA
} torch_functions;

extern torch_functions torch;

// Fills `torch` from a dlopen handle. Returns the name of a missing function, or NULL.
const char *torch_load(void *library);

#endif  // ALLSUM_PYTHON_TORCH_ABI_H

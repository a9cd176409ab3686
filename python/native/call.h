// One call of an operator: its arguments, its tensors as the library takes them, and its error.
//
// After the first refusal every step does nothing, so a kernel describes its whole call and checks
// once, before it launches.
#ifndef ALLSUM_PYTHON_CALL_H
#define ALLSUM_PYTHON_CALL_H

#include "python/native/groups.h"
#include "python/native/torch_abi.h"

enum { MOST_ARGUMENTS = 24 };

typedef struct {
  const char *name;
  const char *kinds;  // a letter for each argument: Tensor, Optional tensor, String, or Number
  torch_value *stack;
  op_group group;
  allsum_stream stream;
  struct {
    torch_tensor *dense;
    torch_tensor *output;  // where it is copied after the launch, or NULL
  } stand_ins[MOST_ARGUMENTS];
  int stand_in_count;
  bool failed;
  char why[640];
} op_call;

// A tensor argument. All but the name is zero for None.
typedef struct {
  const char *name;
  torch_tensor *handle;
  char *data;
  int64_t dim;
  int64_t *sizes;
  int64_t *strides;
  size_t count;
  size_t width;  // of the last dimension
  size_t element_bytes;
  int32_t torch_dtype;
  allsum_dtype dtype;  // ALLSUM_BYTE for any that the library cannot reduce
} op_tensor;

typedef struct {
  void *data;
  size_t stride;  // in elements; 0 if dense
} op_rows;

typedef enum { READ, WRITTEN } op_access;

void begin_call(op_call *call, const char *name, const char *kinds, torch_value *stack, int group);

// Takes the launch's status, releases the arguments, and throws if anything failed.
void end_call(op_call *call, allsum_status status);

__attribute__((format(printf, 2, 3))) void refuse(op_call *call, const char *format, ...);

const char *text_at(const op_call *call, int index);

// The place of a string argument in `choices`, which ends with NULL.
int choice_at(op_call *call, int index, const char *name, const char *const *choices);

op_tensor tensor_at(op_call *call, int index, const char *name);

void require_dtype(op_call *call, const op_tensor *tensor, const op_tensor *like);

// `tensor` as `rows` rows of `width`. If no row stride describes it, a dense copy stands in.
op_rows rows_of(op_call *call, const op_tensor *tensor, size_t rows, size_t width,
                op_access access);

// The same for an input that has no stride in the library.
const void *vector_of(op_call *call, const op_tensor *tensor, size_t count);

#endif  // ALLSUM_PYTHON_CALL_H

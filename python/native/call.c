#include "python/native/call.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "python/native/exports.h"

enum { MOST_DIMENSIONS = 64 };

void refuse(op_call *call, const char *format, ...) {
  if (call->failed) return;
  call->failed = true;
  // allsum/_skip.py knows by this prefix that the call has taken its place.
  size_t used = (size_t)snprintf(call->why, sizeof call->why, "allsum::%s: ", call->name);
  va_list values;
  va_start(values, format);
  (void)vsnprintf(call->why + used, sizeof call->why - used, format, values);
  va_end(values);
}

const char *text_at(const op_call *call, int index) {
  const char *text = "";
  torch.text(call->stack[index].string, &text);
  return text;
}

int choice_at(op_call *call, int index, const char *name, const char *const *choices) {
  const char *text = text_at(call, index);
  for (int i = 0; choices[i]; i++) {
    if (strcmp(text, choices[i]) == 0) return i;
  }
  char list[160] = "";
  for (int i = 0; choices[i]; i++) {
    size_t used = strlen(list);
    (void)snprintf(list + used, sizeof list - used, "%s'%s'", i ? ", " : "", choices[i]);
  }
  refuse(call, "%s is '%s', which is none of %s", name, text, list);
  return 0;
}

static void find_place(op_call *call, const char *group) {
  if (!find_group(group, &call->group)) {
    refuse(call, "no communicator is named '%s'; allsum.init makes one", group);
    return;
  }
  void *stream = NULL;
  if (call->group.device >= 0 && torch.current_stream(call->group.device, &stream) != 0) {
    refuse(call, "PyTorch has no current stream on cuda:%d", call->group.device);
  }
  call->stream = stream;
}

void begin_call(op_call *call, const char *name, const char *kinds, torch_value *stack, int group) {
  *call = (op_call){.name = name, .kinds = kinds, .stack = stack};
  find_place(call, text_at(call, group));
}

// A skip that fails leaves the communicator failed, which its next call reports.
static void skip(const op_call *call) {
  if (call->group.comm) (void)allsum_skip(call->group.comm, call->stream);
}

void allsum_torch_skip(const char *group) {
  op_call call = {.name = "skip"};
  find_place(&call, group);
  skip(&call);
}

static void release_arguments(const op_call *call) {
  for (int i = 0; call->kinds[i]; i++) {
    torch_value value = call->stack[i];
    if (call->kinds[i] == 'S') torch.delete_string(value.string);
    if (call->kinds[i] == 'T') torch.delete_tensor(value.tensor);
    if (call->kinds[i] == 'O' && value.optional) {
      torch.delete_tensor(value.optional->tensor);
      torch.delete_optional(value.optional);
    }
  }
}

void end_call(op_call *call, allsum_status status) {
  if (call->failed) skip(call);  // the library has not seen it, and skips only what it refuses
  if (status != ALLSUM_OK) refuse(call, "%s: %s", allsum_status_name(status), allsum_last_error());
  for (int i = 0; i < call->stand_in_count; i++) {
    torch_tensor *output = call->stand_ins[i].output;
    if (output && !call->failed && torch.copy(output, call->stand_ins[i].dense, 0) != 0) {
      refuse(call, "PyTorch could not write a strided output");
    }
    torch.delete_tensor(call->stand_ins[i].dense);
  }
  release_arguments(call);
  if (call->failed) torch.check(false, call->name, __FILE__, __LINE__, call->why);
}

static allsum_dtype library_dtype(int32_t dtype) {
  if (dtype == torch.bfloat16()) return ALLSUM_BFLOAT16;
  if (dtype == torch.float16()) return ALLSUM_FLOAT16;
  if (dtype == torch.float32()) return ALLSUM_FLOAT32;
  if (dtype == torch.int32()) return ALLSUM_INT32;
  return dtype == torch.int64() ? ALLSUM_INT64 : ALLSUM_BYTE;
}

static void require_device(op_call *call, const op_tensor *tensor) {
  int32_t type = 0;
  int32_t index = 0;
  torch.device_type(tensor->handle, &type);
  torch.device_index(tensor->handle, &index);
  if (type == torch.cpu() && call->group.device >= 0) {
    refuse(call, "%s is on the CPU, not on cuda:%d", tensor->name, call->group.device);
  } else if (type != torch.cpu() && index != call->group.device) {
    refuse(call, "%s is on cuda:%d, not on cuda:%d", tensor->name, index, call->group.device);
  }
}

op_tensor tensor_at(op_call *call, int index, const char *name) {
  op_tensor tensor = {.name = name};
  const torch_value *value =
      call->kinds[index] == 'O' ? call->stack[index].optional : &call->stack[index];
  if (!value) return tensor;
  torch_tensor *handle = tensor.handle = value->tensor;
  void *data = NULL;
  if (torch.data(handle, &data) || torch.dim(handle, &tensor.dim) ||
      torch.sizes(handle, &tensor.sizes) || torch.strides(handle, &tensor.strides) ||
      torch.dtype(handle, &tensor.torch_dtype)) {
    refuse(call, "%s is no ordinary tensor with memory of its own", name);
    return (op_tensor){.name = name};
  }
  tensor.data = data;
  tensor.count = 1;
  for (int64_t d = 0; d < tensor.dim; d++) tensor.count *= (size_t)tensor.sizes[d];
  tensor.width = tensor.dim ? (size_t)tensor.sizes[tensor.dim - 1] : 1;
  tensor.element_bytes = torch.element_bytes(tensor.torch_dtype);
  tensor.dtype = library_dtype(tensor.torch_dtype);
  require_device(call, &tensor);
  return tensor;
}

void require_dtype(op_call *call, const op_tensor *tensor, const op_tensor *like) {
  if (tensor->handle && tensor->torch_dtype != like->torch_dtype) {
    refuse(call, "%s must have the dtype of %s", tensor->name, like->name);
  }
}

// Whether the first `dim` dimensions are as one, whose elements lie `stride` apart.
static bool collapses(const op_tensor *tensor, int64_t dim, int64_t stride) {
  for (int64_t d = dim - 1; d >= 0; d--) {
    if (tensor->sizes[d] != 1 && tensor->strides[d] != stride) return false;
    stride *= tensor->sizes[d];
  }
  return true;
}

// 0 if no one stride leads from row to row.
static size_t row_stride(const op_tensor *tensor, size_t width) {
  int64_t last = tensor->dim - 1;
  if (tensor->width != width || (width > 1 && tensor->strides[last] != 1)) return 0;
  int64_t rows = last - 1;
  while (rows >= 0 && tensor->sizes[rows] == 1) rows--;
  if (rows < 0 || tensor->strides[rows] < (int64_t)width) return 0;
  return collapses(tensor, last, tensor->strides[rows]) ? (size_t)tensor->strides[rows] : 0;
}

static void *dense_stand_in(op_call *call, const op_tensor *tensor, op_access access) {
  int64_t strides[MOST_DIMENSIONS];
  if (tensor->dim > MOST_DIMENSIONS) {
    refuse(call, "%s is strided in more than %d dimensions", tensor->name, MOST_DIMENSIONS);
    return NULL;
  }
  for (int64_t d = tensor->dim - 1, stride = 1; d >= 0; stride *= tensor->sizes[d--]) {
    strides[d] = stride;
  }
  int32_t device_type = 0;
  torch.device_type(tensor->handle, &device_type);
  torch_tensor *dense = NULL;
  void *data = NULL;
  if (torch.empty(tensor->dim, tensor->sizes, strides, tensor->torch_dtype, device_type,
                  call->group.device, &dense) == 0) {
    call->stand_ins[call->stand_in_count].dense = dense;
    call->stand_ins[call->stand_in_count++].output = access == WRITTEN ? tensor->handle : NULL;
    // An output is filled too, since a rank that is not the root leaves it as it was.
    if (torch.copy(dense, tensor->handle, 0) == 0) torch.data(dense, &data);
  }
  if (!data) refuse(call, "PyTorch could not make a dense copy of %s", tensor->name);
  return data;
}

op_rows rows_of(op_call *call, const op_tensor *tensor, size_t rows, size_t width,
                op_access access) {
  if (tensor->handle && tensor->count != rows * width) {
    refuse(call, "%s has %zu elements, not %zu rows of %zu", tensor->name, tensor->count, rows,
           width);
  }
  if (call->failed || tensor->count == 0) return (op_rows){0};
  if (collapses(tensor, tensor->dim, 1)) return (op_rows){tensor->data, 0};
  size_t stride = row_stride(tensor, width);
  return (op_rows){stride ? tensor->data : dense_stand_in(call, tensor, access), stride};
}

const void *vector_of(op_call *call, const op_tensor *tensor, size_t count) {
  return rows_of(call, tensor, 1, count, READ).data;
}

// Refuses bad arguments before anything is launched.
#include <math.h>

#include "csrc/comm/call.h"
#include "csrc/ipc/error.h"
#include "csrc/ipc/hash.h"

// No GPU comes near it, and sums of such sizes cannot overflow.
#define MOST_TENSOR_BYTES ((size_t)1 << 48)

enum {
  CALL_FLAGS = ALLSUM_PDL | ALLSUM_PDL_EARLY_TRIGGER | ALLSUM_ZERO_COPY | ALLSUM_ZERO_COPY_OUTPUT,
  NORM_FLAGS = ALLSUM_NORM_PRE | ALLSUM_NORM_FP32_WEIGHTS,
};

static allsum_status check_options(const allsum_args *args) {
  ALLSUM_TRY(ALLSUM_CHECK_STRUCT(args, ALLSUM_ARGS_INIT));
  if (args->dtype < ALLSUM_FLOAT16 || args->dtype > ALLSUM_FLOAT32) {
    return ALLSUM_REFUSE("dtype is %d, which is no allsum_dtype", (int)args->dtype);
  }
  if ((unsigned)args->algorithm > ALLSUM_TWO_SHOT) {
    return ALLSUM_REFUSE("algorithm is %d, which is no allsum_algorithm", (int)args->algorithm);
  }
  if ((unsigned)args->transfer > ALLSUM_COPY_ENGINE) {
    return ALLSUM_REFUSE("transfer is %d, which is no allsum_transfer", (int)args->transfer);
  }
  if (args->flags & ~(unsigned)CALL_FLAGS) {
    return ALLSUM_REFUSE("flags has the unknown bits %#x", args->flags & ~(unsigned)CALL_FLAGS);
  }
  if ((args->flags & ALLSUM_ZERO_COPY_OUTPUT) && !(args->flags & ALLSUM_ZERO_COPY)) {
    return ALLSUM_REFUSE("flags has ALLSUM_ZERO_COPY_OUTPUT without ALLSUM_ZERO_COPY");
  }
  return ALLSUM_OK;
}

static allsum_status check_norm(const allsum_norm *norm, size_t hidden) {
  ALLSUM_TRY(ALLSUM_CHECK_STRUCT(norm, ALLSUM_NORM_INIT));
  if (norm->flags & ~(unsigned)NORM_FLAGS) {
    return ALLSUM_REFUSE("norm->flags has the unknown bits %#x",
                         norm->flags & ~(unsigned)NORM_FLAGS);
  }
  if (hidden < 1 || hidden > ALLSUM_MAX_NORM_HIDDEN) {
    return ALLSUM_REFUSE("hidden is %zu, outside the norm's 1 to %d", hidden,
                         ALLSUM_MAX_NORM_HIDDEN);
  }
  if (!isfinite(norm->eps) || norm->eps < 0) {
    return ALLSUM_REFUSE("eps is %g; it must be finite and not negative", (double)norm->eps);
  }
  if (!isfinite(norm->weight_offset)) {
    return ALLSUM_REFUSE("weight_offset is %g; it must be finite", (double)norm->weight_offset);
  }
  if (norm->pre_weight && !(norm->flags & ALLSUM_NORM_PRE)) {
    return ALLSUM_REFUSE("pre_weight is set, but norm->flags lacks ALLSUM_NORM_PRE");
  }
  return ALLSUM_OK;
}

static allsum_status view(allsum_view *result, const char *name, const void *data, size_t rows,
                          size_t hidden, size_t stride, size_t element) {
  result->data = (char *)data;
  if (!data) return ALLSUM_OK;
  if ((uintptr_t)data & (element - 1)) {
    return ALLSUM_REFUSE("%s is %p, which is not aligned to its %zu-byte elements", name, data,
                         element);
  }
  if (stride && stride < hidden) {
    return ALLSUM_REFUSE("%s_stride is %zu, less than hidden, %zu", name, stride, hidden);
  }
  if (!stride || rows == 1) stride = hidden;
  size_t bytes = 0;
  if (__builtin_mul_overflow(rows, stride, &bytes) ||
      __builtin_mul_overflow(bytes, element, &bytes) || bytes > MOST_TENSOR_BYTES) {
    return ALLSUM_REFUSE("%s has %zu rows of %zu elements, beyond the limit of 2^48 bytes", name,
                         rows, stride);
  }
  *result = (allsum_view){name, (char *)data, rows, hidden * element, stride * element};
  return ALLSUM_OK;
}

static allsum_status view_operands(allsum_call *call) {
  static const allsum_norm no_norm = ALLSUM_NORM_INIT;
  const allsum_args *args = call->args;
  const allsum_norm *norm = call->norm ? call->norm : &no_norm;
  size_t element = args->dtype == ALLSUM_FLOAT32 ? 4 : 2;
  size_t weight_element = norm->flags & ALLSUM_NORM_FP32_WEIGHTS ? 4 : element;
  size_t tokens = args->tokens;
  size_t hidden = args->hidden;
  allsum_view *views = call->views;
  if (!args->input) return ALLSUM_REFUSE("input is NULL");
  if (!args->output) return ALLSUM_REFUSE("output is NULL");
  ALLSUM_TRY(view(&views[ALLSUM_INPUT], "input", args->input, tokens, hidden, args->input_stride,
                  element));
  ALLSUM_TRY(view(&views[ALLSUM_OUTPUT], "output", args->output, tokens, hidden,
                  args->output_stride, element));
  ALLSUM_TRY(view(&views[ALLSUM_RESIDUAL], "residual", norm->residual, tokens, hidden,
                  norm->residual_stride, element));
  ALLSUM_TRY(view(&views[ALLSUM_RESIDUAL_OUT], "residual_out", norm->residual_out, tokens, hidden,
                  norm->residual_out_stride, element));
  ALLSUM_TRY(view(&views[ALLSUM_BIAS], "bias", norm->bias, 1, hidden, 0, element));
  ALLSUM_TRY(view(&views[ALLSUM_WEIGHT], "weight", norm->weight, 1, hidden, 0, weight_element));
  return view(&views[ALLSUM_PRE_WEIGHT], "pre_weight", norm->pre_weight, 1, hidden, 0,
              weight_element);
}

static size_t span_of(const allsum_view *view) {
  return (view->rows - 1) * view->stride + view->row_bytes;
}

// Exact, since column slices of one matrix interleave without touching.
static bool overlap(const allsum_view *a, const allsum_view *b) {
  uintptr_t a_row = (uintptr_t)a->data;
  uintptr_t b_row = (uintptr_t)b->data;
  uintptr_t a_end = a_row + span_of(a);
  uintptr_t b_end = b_row + span_of(b);
  if (a_end <= b_row || b_end <= a_row) return false;
  for (size_t rows_seen = 0; a_row < a_end && b_row < b_end; rows_seen++) {
    if (a->stride == b->stride && rows_seen > 2) return false;  // the pattern repeats
    if (a_row + a->row_bytes <= b_row) {
      a_row += ((b_row - a_row - a->row_bytes) / a->stride + 1) * a->stride;
    } else if (b_row + b->row_bytes <= a_row) {
      b_row += ((a_row - b_row - b->row_bytes) / b->stride + 1) * b->stride;
    } else {
      return true;
    }
  }
  return false;
}

static allsum_status check_overlaps(const allsum_view *views) {
  for (int written = 0; written < ALLSUM_INPUT; written++) {
    const allsum_view *a = &views[written];
    for (int other = written + 1; other < ALLSUM_OPERANDS && a->data; other++) {
      const allsum_view *b = &views[other];
      bool may_alias = other == ALLSUM_INPUT || other == ALLSUM_RESIDUAL;
      if (!b->data || (may_alias && a->data == b->data && a->stride == b->stride)) continue;
      if (!overlap(a, b)) continue;
      return ALLSUM_REFUSE("%s (%p) overlaps %s (%p)%s", a->name, (void *)a->data, b->name,
                           (void *)b->data, may_alias ? " without being the same rows" : "");
    }
  }
  return ALLSUM_OK;
}

static bool is_device_memory(const char *address) {
  CUmemorytype type = CU_MEMORYTYPE_HOST;
  allsum_cu.PointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)address);
  return type == CU_MEMORYTYPE_DEVICE;
}

static allsum_status check_device_memory(const allsum_view *views) {
  for (const allsum_view *view = views; view < views + ALLSUM_OPERANDS; view++) {
    if (!view->data) continue;
    if (is_device_memory(view->data) && is_device_memory(view->data + span_of(view) - 1)) continue;
    return ALLSUM_REFUSE("%s (%zu bytes at %p) is not in device memory", view->name, span_of(view),
                         (void *)view->data);
  }
  return ALLSUM_OK;
}

// Peers use a shared tensor in place only if it is dense, whole packets; any other is staged.
static allsum_status find_shared(const allsum_comm *comm, allsum_call *call, allsum_operand operand,
                                 const allsum_peer_memory **buffer, bool *is_direct) {
  const allsum_view *view = &call->views[operand];
  *buffer = allsum_find_buffer(comm, view->data, span_of(view));
  if (!*buffer) {
    return ALLSUM_REFUSE(
        "zero copy needs %s (%zu bytes at %p) inside a buffer from allsum_mem_alloc", view->name,
        span_of(view), (void *)view->data);
  }
  uint64_t offset = (uint64_t)(view->data - (*buffer)->on[comm->rank]);
  *is_direct =
      allsum_is_dense(view) && (offset | call->request.token_bytes) % ALLSUM_PACKET_BYTES == 0;
  uint64_t place = allsum_hash((*buffer)->number << 1 | *is_direct, offset << 8);
  call->sharing_digest = allsum_hash(call->sharing_digest, place);
  return ALLSUM_OK;
}

static allsum_status check_sharing(const allsum_comm *comm, allsum_call *call) {
  allsum_request *request = &call->request;
  const allsum_view *views = call->views;
  ALLSUM_TRY(find_shared(comm, call, ALLSUM_INPUT, &call->input_buffer, &request->shared_input));
  if (call->args->flags & ALLSUM_ZERO_COPY_OUTPUT) {
    ALLSUM_TRY(
        find_shared(comm, call, ALLSUM_OUTPUT, &call->output_buffer, &request->shared_output));
  }
  request->in_place =
      request->shared_input && (views[ALLSUM_OUTPUT].data == views[ALLSUM_INPUT].data ||
                                views[ALLSUM_RESIDUAL_OUT].data == views[ALLSUM_INPUT].data);
  call->sharing_digest += request->in_place;
  return ALLSUM_OK;
}

allsum_status allsum_validate(const allsum_comm *comm, allsum_call *call) {
  const allsum_args *args = call->args;
  ALLSUM_TRY(check_options(args));
  if (call->norm) ALLSUM_TRY(check_norm(call->norm, args->hidden));
  if (args->tokens == 0 || args->hidden == 0) return ALLSUM_OK;
  ALLSUM_TRY(view_operands(call));
  ALLSUM_TRY(check_overlaps(call->views));
  if (comm->settings.debug) ALLSUM_TRY(check_device_memory(call->views));
  size_t row_bytes = call->views[ALLSUM_INPUT].row_bytes;
  call->request = (allsum_request){.method = {args->algorithm, args->transfer},
                                   .tokens = call->norm ? args->tokens : 1,
                                   .token_bytes = call->norm ? row_bytes : args->tokens * row_bytes,
                                   .norm = call->norm != NULL};
  return args->flags & ALLSUM_ZERO_COPY ? check_sharing(comm, call) : ALLSUM_OK;
}

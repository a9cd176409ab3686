// Turns the views of the caller's tensors into kernel arguments, for one chunk.
#include "csrc/base/arithmetic.h"
#include "csrc/call/call.h"

static const allsum_tensor absent = {.width = 1, .vector_rows = UINT32_MAX};

static bool is_whole_packets(uintptr_t bytes) { return bytes % ALLSUM_PACKET_BYTES == 0; }

// A tensor whose rows are the kernel's. `whole_rows` of them are whole packets.
static allsum_tensor row_tensor(char *data, size_t stride, size_t width, size_t part_stride,
                                uint32_t whole_rows) {
  bool aligned =
      is_whole_packets((uintptr_t)data | stride | width | part_stride) && stride <= UINT32_MAX;
  return (allsum_tensor){.data = data,
                         .stride = (int64_t)stride,
                         .part_stride = (int64_t)part_stride,
                         .width = width,
                         .vector_rows = aligned ? whole_rows : 0};
}

static allsum_tensor vector_tensor(const allsum_view *view) {
  return view->data ? row_tensor(view->data, 0, view->row_bytes, 0, UINT32_MAX) : absent;
}

static allsum_tensor token_tensor(const allsum_view *view, uint64_t first_row, uint64_t part_rows) {
  if (!view->data) return absent;
  return row_tensor(view->data + first_row * view->stride, view->stride, view->row_bytes,
                    part_rows * view->stride, UINT32_MAX);
}

static allsum_tensor flat_tensor(const allsum_view *view, allsum_chunk chunk, uint64_t part_bytes,
                                 uint32_t whole_rows) {
  if (!view->data) return absent;
  if (allsum_is_dense(view)) {
    return row_tensor(view->data + chunk.first, chunk.row_bytes, chunk.row_bytes, part_bytes,
                      whole_rows);
  }
  uint64_t column = chunk.first % view->row_bytes;
  return (allsum_tensor){.data = view->data + chunk.first / view->row_bytes * view->stride + column,
                         .stride = (int64_t)view->stride,
                         .part_stride = (int64_t)part_bytes,
                         .width = view->row_bytes,
                         .phase = column};
}

// An absent weight reads as 0, which an offset of 1 turns into no factor at all.
static allsum_weight weight_of(const allsum_call *call, allsum_operand operand) {
  const allsum_view *view = &call->views[operand];
  return (allsum_weight){vector_tensor(view), view->data ? call->norm->weight_offset : 1.0F};
}

static uint32_t whole_rows_of(uint32_t bytes, allsum_chunk chunk) {
  return is_whole_packets(bytes) ? UINT32_MAX : bytes / chunk.row_bytes;
}

// The bytes of each part of a tensor, or 0 if it is only one.
static uint64_t part_bytes_of(const allsum_call *call, const allsum_launch_plan *plan,
                              allsum_extent extent) {
  bool is_split = call->owns_rows || plan->method.algorithm == ALLSUM_TWO_SHOT;
  bool has_parts = extent == ALLSUM_PARTS || (extent == ALLSUM_TOKENS && is_split);
  return call->request.by_parts && has_parts ? plan->bytes : 0;
}

static bool fill_token_args(allsum_kernel_args *args, const allsum_call *call, uint64_t first_row,
                            uint64_t input_rows, uint64_t output_rows) {
  const allsum_view *views = call->views;
  allsum_norm_args *norm = &args->norm;
  args->input = token_tensor(&views[ALLSUM_INPUT], first_row, input_rows);
  args->output = token_tensor(&views[ALLSUM_OUTPUT], first_row, output_rows);
  norm->hidden = (float)call->args->hidden;
  norm->hidden_inverse = 1 / norm->hidden;
  norm->eps = call->norm->eps;
  norm->residual = token_tensor(&views[ALLSUM_RESIDUAL], first_row, 0);
  norm->residual_out = token_tensor(&views[ALLSUM_RESIDUAL_OUT], first_row, 0);
  norm->bias = vector_tensor(&views[ALLSUM_BIAS]);
  norm->weight = weight_of(call, ALLSUM_WEIGHT);
  norm->pre_weight = weight_of(call, ALLSUM_PRE_WEIGHT);
  uint32_t rows = norm->residual.vector_rows & norm->residual_out.vector_rows &
                  norm->bias.vector_rows & norm->weight.values.vector_rows &
                  norm->pre_weight.values.vector_rows;
  args->first_row = (uint32_t)first_row;
  if (call->args->moe) {
    allsum_fill_moe_args(args, call);
    args->input = token_tensor(&views[ALLSUM_EXPERTS], 0, 0);
    args->moe.shared = token_tensor(&views[ALLSUM_SHARED_EXPERT], first_row, input_rows);
    rows &= args->moe.shared.vector_rows;
  }
  if (!call->norm->quant) return rows == UINT32_MAX;
  allsum_fill_quant_args(args, call);
  return rows == UINT32_MAX && args->quant.is_aligned;
}

bool allsum_fill_tensor_args(allsum_kernel_args *args, const allsum_call *call,
                             const allsum_launch_plan *plan, allsum_chunk chunk) {
  const allsum_collective_traits *traits = &allsum_traits_of[call->collective];
  uint64_t input_part = part_bytes_of(call, plan, traits->input);
  uint64_t output_part = part_bytes_of(call, plan, traits->output);
  bool aligned = true;
  if (call->norm) {
    uint32_t row = chunk.row_bytes;
    aligned =
        fill_token_args(args, call, chunk.first ? chunk.first / row : 0,
                        input_part ? input_part / row : 0, output_part ? output_part / row : 0);
  } else {
    uint32_t whole_rows = whole_rows_of(chunk.bytes, chunk);
    if (call->request.by_parts) {
      whole_rows = MIN(whole_rows, whole_rows_of(args->parts.short_bytes, chunk));
    }
    args->input = flat_tensor(&call->views[ALLSUM_INPUT], chunk, input_part, whole_rows);
    args->output = flat_tensor(&call->views[ALLSUM_OUTPUT], chunk, output_part, whole_rows);
  }
  return aligned && (args->input.vector_rows & args->output.vector_rows) == UINT32_MAX;
}

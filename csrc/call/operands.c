// Makes a view of each tensor of a call, and refuses those that cannot be used.
#include "csrc/base/arithmetic.h"
#include "csrc/base/error.h"
#include "csrc/base/hash.h"
#include "csrc/call/call.h"

allsum_rows allsum_owned_rows(size_t tokens, int rank, int size) {
  if (rank < 0 || rank >= size) return (allsum_rows){0, 0};
  size_t share = tokens / (size_t)size + (tokens % (size_t)size != 0);
  size_t first = share && (size_t)rank > tokens / share ? tokens : (size_t)rank * share;
  return (allsum_rows){first, MIN(share, tokens - first)};
}

static allsum_shape shape_of(const allsum_communicator *comm, const allsum_call *call,
                             allsum_extent extent) {
  const allsum_args *args = call->args;
  allsum_shape shape = {args->tokens, args->hidden, allsum_element_bytes(args->dtype), 0};
  if (extent == ALLSUM_NO_ROWS) shape.rows = 0;
  if (extent == ALLSUM_PARTS) {
    // One that overflows is beyond the limit on its own.
    if (args->tokens <= ALLSUM_MAX_TENSOR_BYTES) shape.rows *= (size_t)comm->params.ranks;
    shape.own_row = (size_t)comm->rank * args->tokens;
  } else if (call->owns_rows) {
    allsum_rows owned = allsum_owned_rows(args->tokens, comm->rank, comm->params.ranks);
    if (extent == ALLSUM_OWNED) shape.rows = owned.count;
    if (extent == ALLSUM_TOKENS) shape.own_row = owned.first;
  }
  return shape;
}

static allsum_status view_norm(const allsum_communicator *comm, allsum_call *call) {
  const allsum_norm *norm = call->norm;
  allsum_view *views = call->views;
  allsum_shape rows = shape_of(comm, call, call->owns_rows ? ALLSUM_OWNED : ALLSUM_TOKENS);
  allsum_shape vector = {1, rows.columns, rows.element, 0};
  ALLSUM_TRY(allsum_view_of(views, ALLSUM_RESIDUAL, norm->residual, rows, norm->residual_stride));
  ALLSUM_TRY(allsum_view_of(views, ALLSUM_RESIDUAL_OUT, norm->residual_out, rows,
                            norm->residual_out_stride));
  ALLSUM_TRY(allsum_view_of(views, ALLSUM_BIAS, norm->bias, vector, 0));
  if (norm->flags & ALLSUM_NORM_FP32_WEIGHTS) vector.element = sizeof(float);
  ALLSUM_TRY(allsum_view_of(views, ALLSUM_WEIGHT, norm->weight, vector, 0));
  return allsum_view_of(views, ALLSUM_PRE_WEIGHT, norm->pre_weight, vector, 0);
}

static allsum_status view_all(const allsum_communicator *comm, allsum_call *call) {
  const allsum_collective_traits *traits = &allsum_traits_of[call->collective];
  const allsum_args *args = call->args;
  bool is_root = comm->rank == args->root;
  allsum_shape input = shape_of(comm, call, traits->input);
  allsum_shape output = shape_of(comm, call, traits->output);
  if (traits->only_root_sends && !is_root) input.rows = 0;
  if (traits->only_root_receives && !is_root) output.rows = 0;
  ALLSUM_TRY(args->moe ? allsum_view_moe(call, input)
                       : allsum_require_view(call->views, ALLSUM_INPUT, args->input, input,
                                             args->input_stride));
  if (allsum_quant_of(call)) {
    ALLSUM_TRY(allsum_view_quant(call, output.rows));
    if (!args->output) output.rows = 0;
  }
  ALLSUM_TRY(
      allsum_require_view(call->views, ALLSUM_OUTPUT, args->output, output, args->output_stride));
  return call->norm ? view_norm(comm, call) : ALLSUM_OK;
}

// Peers use a shared tensor in place only if it is dense, whole packets; any other is staged.
static allsum_status find_shared(const allsum_communicator *comm, allsum_call *call,
                                 allsum_operand operand, const allsum_peer_memory **buffer,
                                 bool *is_direct) {
  const allsum_view *view = &call->views[operand];
  size_t span = allsum_span_of(view);
  *buffer = allsum_find_buffer(comm, view->data, span);
  if (!*buffer) {
    return ALLSUM_REFUSE(
        "zero copy needs %s (%zu bytes at %p) inside a buffer from allsum_mem_alloc",
        allsum_operand_name(operand), span, (void *)view->data);
  }
  uint64_t offset = (uint64_t)(view->data - (*buffer)->on[comm->rank]);
  *is_direct = !(*buffer)->is_private && allsum_is_dense(view) &&
               (offset | (call->norm ? view->row_bytes : span)) % ALLSUM_PACKET_BYTES == 0;
  uint64_t place = allsum_hash((*buffer)->number << 1 | *is_direct, offset << 8);
  call->sharing_digest = allsum_hash(call->sharing_digest, place);
  return ALLSUM_OK;
}

static allsum_status check_sharing(const allsum_communicator *comm, allsum_call *call) {
  allsum_request *request = &call->request;
  const allsum_view *views = call->views;
  ALLSUM_TRY(find_shared(comm, call, ALLSUM_INPUT, &call->input_buffer, &request->shared_input));
  if ((call->args->flags & ALLSUM_ZERO_COPY_OUTPUT) && !call->norm) {
    ALLSUM_TRY(
        find_shared(comm, call, ALLSUM_OUTPUT, &call->output_buffer, &request->shared_output));
  }
  // Nobody else reads the rows that a rank owns, or reads any once they have been reduced.
  request->in_place = request->shared_input && !call->owns_rows &&
                      (views[ALLSUM_OUTPUT].data == views[ALLSUM_INPUT].data ||
                       views[ALLSUM_RESIDUAL_OUT].data == views[ALLSUM_INPUT].data);
  call->sharing_digest += request->in_place;
  return ALLSUM_OK;
}

allsum_status allsum_view_operands(const allsum_communicator *comm, allsum_call *call) {
  ALLSUM_TRY(view_all(comm, call));
  ALLSUM_TRY(allsum_check_overlaps(call->views));
  if (comm->settings.debug) ALLSUM_TRY(allsum_check_device_memory(call->views));
  return call->args->flags & ALLSUM_ZERO_COPY ? check_sharing(comm, call) : ALLSUM_OK;
}

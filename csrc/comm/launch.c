// Turns a planned call into kernel arguments, and launches its chunks.
#include "csrc/comm/signature.h"
#include "csrc/ipc/error.h"

// Wider rows are described as this wide. A chunk is shorter, so it crosses one row's end at most.
enum { MOST_WIDTH = 1 << 30 };

// A run of the message's dense bytes, which starts on a kernel row.
typedef struct {
  uint64_t first;
  uint32_t bytes;
  uint32_t row_bytes;
} chunk;

static bool is_whole_packets(uintptr_t bytes) { return bytes % ALLSUM_PACKET_BYTES == 0; }

// A tensor whose rows are the kernel's. `whole_rows` of them are whole packets.
static allsum_tensor row_tensor(char *data, size_t stride, size_t width, uint32_t whole_rows) {
  bool aligned = is_whole_packets((uintptr_t)data | stride | width) && stride <= UINT32_MAX;
  return (allsum_tensor){data, (int64_t)stride, (uint32_t)width, 0, aligned ? whole_rows : 0};
}

static allsum_tensor vector_tensor(const allsum_view *view) {
  return row_tensor(view->data, 0, view->row_bytes, UINT32_MAX);
}

static allsum_tensor token_tensor(const allsum_view *view, chunk part) {
  if (!view->data) return row_tensor(NULL, 0, 0, UINT32_MAX);
  char *data = view->data + (part.first ? part.first / view->row_bytes * view->stride : 0);
  return row_tensor(data, view->stride, view->row_bytes, UINT32_MAX);
}

static allsum_tensor flat_tensor(const allsum_view *view, chunk part) {
  if (allsum_is_dense(view)) {
    uint32_t whole_rows = is_whole_packets(part.bytes) ? UINT32_MAX : part.bytes / part.row_bytes;
    return row_tensor(view->data + part.first, part.row_bytes, part.row_bytes, whole_rows);
  }
  uint64_t column = part.first % view->row_bytes;
  uint64_t width = allsum_min(view->row_bytes, MOST_WIDTH);
  return (allsum_tensor){.data = view->data + part.first / view->row_bytes * view->stride + column,
                         .stride = (int64_t)(width + view->stride - view->row_bytes),
                         .width = (uint32_t)width,
                         .phase = (uint32_t)(width - allsum_min(view->row_bytes - column, width))};
}

// An absent weight reads as 0, which an offset of 1 turns into no factor at all.
static allsum_weight weight_of(const allsum_call *call, allsum_operand operand) {
  const allsum_view *view = &call->views[operand];
  return (allsum_weight){vector_tensor(view), view->data ? call->norm->weight_offset : 1.0F};
}

static void describe_tensors(allsum_kernel_args *args, const allsum_call *call, chunk part) {
  const allsum_view *views = call->views;
  if (!call->norm) {
    args->input = flat_tensor(&views[ALLSUM_INPUT], part);
    args->output = flat_tensor(&views[ALLSUM_OUTPUT], part);
    args->norm.residual_out.data = NULL;
    return;
  }
  args->input = token_tensor(&views[ALLSUM_INPUT], part);
  args->output = token_tensor(&views[ALLSUM_OUTPUT], part);
  args->norm = (allsum_norm_args){.residual = token_tensor(&views[ALLSUM_RESIDUAL], part),
                                  .residual_out = token_tensor(&views[ALLSUM_RESIDUAL_OUT], part),
                                  .bias = vector_tensor(&views[ALLSUM_BIAS]),
                                  .weight = weight_of(call, ALLSUM_WEIGHT),
                                  .pre_weight = weight_of(call, ALLSUM_PRE_WEIGHT),
                                  .hidden = (float)call->args->hidden,
                                  .eps = call->norm->eps};
}

// Push starts each row on a slice of its own.
static void describe_rows(allsum_kernel_args *args, const allsum_route *route, chunk part) {
  args->bytes = part.bytes;
  args->row_bytes = part.row_bytes;
  args->first_owner = part.first ? (uint32_t)(part.first / part.row_bytes % args->ranks) : 0;
  uint32_t rows = (part.bytes + part.row_bytes - 1) / part.row_bytes;
  args->block_rows = (rows + route->grid.clusters - 1) / route->grid.clusters;
  args->row_packets = (uint32_t)allsum_ceil_div(part.row_bytes, ALLSUM_PACKET_BYTES);
  uint32_t granule = route->method.transfer == ALLSUM_PUSH ? ALLSUM_SLICE_PACKETS - 1 : 0;
  args->wire_pitch = (args->row_packets + granule) & ~granule;
  uint32_t last_row_bytes = part.bytes - (rows - 1) * part.row_bytes;
  args->wire_end = (rows - 1) * args->wire_pitch +
                   (uint32_t)allsum_ceil_div(last_row_bytes, ALLSUM_PACKET_BYTES);
}

static bool can_run_lean(const allsum_kernel_args *args, bool has_norm) {
  const allsum_norm_args *norm = &args->norm;
  uint32_t rows = args->input.vector_rows & args->output.vector_rows;
  if (has_norm) {
    rows &= norm->residual.vector_rows & norm->residual_out.vector_rows & norm->bias.vector_rows &
            norm->weight.values.vector_rows;
  }
  return rows == UINT32_MAX && !(args->steps & (ALLSUM_DO_PRE_NORM | ALLSUM_DO_WIDEN_WEIGHTS));
}

// Points `table` at every rank's counterpart of `own`, which lies in this rank's part of `memory`.
static void mirror(const allsum_comm *comm, char **table, const allsum_peer_memory *memory,
                   const char *own) {
  for (int rank = 0; rank < comm->terms.ranks; rank++) {
    table[rank] = memory->on[rank] + (own - memory->on[comm->rank]);
  }
}

static void describe_exchange(allsum_comm *comm, const allsum_call *call,
                              const allsum_route *route) {
  allsum_kernel_args *args = &comm->args;
  allsum_regions regions = comm->terms.regions;
  allsum_transfer transfer = route->method.transfer;
  args->buffer_offset = transfer == ALLSUM_PUSH ? regions.push_offset : regions.staging_offset;
  args->buffer_bytes = transfer == ALLSUM_PUSH ? regions.push_bytes : regions.staging_bytes;
  if (route->writes_sinks) mirror(comm, args->sinks, call->output_buffer, args->output.data);
  if (route->zero_copy) {
    mirror(comm, args->sources, call->input_buffer, args->input.data);
  } else if (transfer != ALLSUM_PUSH) {
    uint32_t offset = transfer == ALLSUM_PULL ? regions.staging_offset : regions.copy_offset;
    mirror(comm, args->sources, &comm->workspace.memory, (char *)args->control + offset);
  }
}

static uint32_t steps_of(const allsum_call *call, const allsum_route *route) {
  unsigned norm_flags = call->norm ? call->norm->flags : 0;
  uint32_t steps = 0;
  // The next kernel's waiting blocks slow down a launch that loops, by more than their start gains.
  bool is_one_round =
      route->chunk_bytes <= (uint64_t)route->grid.clusters * route->grid.teams * route->row_bytes;
  if ((call->args->flags & ALLSUM_PDL_EARLY_TRIGGER) && is_one_round)
    steps |= ALLSUM_DO_EARLY_TRIGGER;
  if (route->method.transfer == ALLSUM_PULL && !route->zero_copy) steps |= ALLSUM_DO_STAGE;
  if (route->writes_sinks) steps |= ALLSUM_DO_WRITE_SINKS;
  if (call->views[ALLSUM_BIAS].data) steps |= ALLSUM_DO_BIAS;
  if (norm_flags & ALLSUM_NORM_PRE) steps |= ALLSUM_DO_PRE_NORM;
  if ((norm_flags & ALLSUM_NORM_FP32_WEIGHTS) && call->args->dtype != ALLSUM_FLOAT32)
    steps |= ALLSUM_DO_WIDEN_WEIGHTS;
  return steps;
}

static allsum_status launch_kernel(allsum_comm *comm, const allsum_call *call,
                                   const allsum_route *route, CUstream stream) {
  const allsum_grid *grid = &route->grid;
  CUlaunchAttribute attributes[2];
  CUlaunchConfig config = {.gridDimX = grid->cluster,
                           .gridDimY = grid->clusters,
                           .gridDimZ = 1,
                           .blockDimX = grid->warps * ALLSUM_SLICE_PACKETS,
                           .blockDimY = grid->teams,
                           .blockDimZ = 1,
                           .hStream = stream,
                           .attrs = attributes};
  if (grid->cluster > 1) {
    attributes[config.numAttrs++] = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                                        .value.clusterDim = {grid->cluster, 1, 1}};
  }
  // After a copy there is no kernel to overlap with.
  if ((call->args->flags & ALLSUM_PDL) && comm->device.is_sm90 &&
      route->method.transfer != ALLSUM_COPY_ENGINE) {
    attributes[config.numAttrs++] =
        (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                            .value.programmaticStreamSerializationAllowed = 1};
  }
  bool norm = call->norm != NULL;
  CUfunction kernel =
      comm->kernels
          .all_reduce[grid->variant][norm][call->args->dtype - 1][can_run_lean(&comm->args, norm)];
  return ALLSUM_CU(LaunchKernelEx, &config, kernel, (void *[]){&comm->args}, NULL);
}

static uint64_t *counter_of(allsum_comm *comm, const allsum_route *route) {
  allsum_counters *counters = &comm->launches[route->method.algorithm == ALLSUM_TWO_SHOT];
  if (route->zero_copy) return &counters->zero_copy;
  if (route->method.transfer == ALLSUM_PUSH) return &counters->push;
  return route->method.transfer == ALLSUM_PULL ? &counters->pull : &counters->copy_engine;
}

allsum_status allsum_launch(allsum_comm *comm, const allsum_call *call, const allsum_route *route,
                            CUstream stream) {
  allsum_kernel_args *args = &comm->args;
  args->call = allsum_sign(call, route, comm->calls);
  args->digest = allsum_digest(&args->call);
  args->steps = steps_of(call, route);
  for (uint64_t first = 0; first < route->bytes; first += route->chunk_bytes) {
    chunk part = {first, (uint32_t)allsum_min(route->chunk_bytes, route->bytes - first),
                  route->row_bytes};
    describe_rows(args, route, part);
    describe_tensors(args, call, part);
    args->norm.warps = route->grid.cluster * route->grid.warps;
    describe_exchange(comm, call, route);
    if (route->method.transfer == ALLSUM_COPY_ENGINE) {
      ALLSUM_TRY(allsum_stage_by_copy(call, first, part.bytes, args->sources[comm->rank], stream));
    }
    ALLSUM_TRY(launch_kernel(comm, call, route, stream));
    ++*counter_of(comm, route);
  }
  return ALLSUM_OK;
}

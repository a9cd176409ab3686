// Turns a planned call into kernel arguments, and launches its chunks.
#include "csrc/comm/signature.h"
#include "csrc/ipc/error.h"

// Push starts each row on a slice of its own.
static void describe_rows(allsum_kernel_args *args, const allsum_route *route, allsum_chunk chunk) {
  args->bytes = chunk.bytes;
  args->row_bytes = chunk.row_bytes;
  args->first_owner = chunk.first ? (uint32_t)(chunk.first / chunk.row_bytes % args->ranks) : 0;
  uint32_t rows = (chunk.bytes + chunk.row_bytes - 1) / chunk.row_bytes;
  args->block_rows = (rows + route->grid.clusters - 1) / route->grid.clusters;
  args->row_packets = (uint32_t)allsum_ceil_div(chunk.row_bytes, ALLSUM_PACKET_BYTES);
  uint32_t granule = route->method.transfer == ALLSUM_PUSH ? ALLSUM_SLICE_PACKETS - 1 : 0;
  args->wire_pitch = (args->row_packets + granule) & ~granule;
  uint32_t last_row_bytes = chunk.bytes - (rows - 1) * chunk.row_bytes;
  args->wire_end = (rows - 1) * args->wire_pitch +
                   (uint32_t)allsum_ceil_div(last_row_bytes, ALLSUM_PACKET_BYTES);
  args->norm.warps = route->grid.cluster * route->grid.warps;
}

// Points `table` at every rank's counterpart of `own`, which lies in this rank's part of `memory`.
static void mirror(const allsum_communicator *comm, char **table, const allsum_peer_memory *memory,
                   const char *own) {
  for (int rank = 0; rank < comm->terms.ranks; rank++) {
    table[rank] = memory->on[rank] + (own - memory->on[comm->rank]);
  }
}

// Whether the kernel may read this rank's own term where the caller has it. The narrower kernels of
// the all-reduce cannot, and would gain nothing: their staging is in the same memory.
static bool reads_own_input(const allsum_communicator *comm, const allsum_call *call) {
  const allsum_kernel_args *args = &comm->args;
  return (call->request.by_parts || comm->workspace.is_on_host) && !call->args->moe &&
         !call->args->compression && args->input.data && args->input.vector_rows == UINT32_MAX &&
         args->input.stride == args->row_bytes;
}

static void describe_exchange(allsum_communicator *comm, const allsum_call *call,
                              const allsum_route *route) {
  allsum_kernel_args *args = &comm->args;
  allsum_regions regions = comm->terms.regions;
  allsum_transfer transfer = route->method.transfer;
  args->buffer_offset = transfer == ALLSUM_PUSH ? regions.push_offset : regions.staging_offset;
  args->buffer_bytes = transfer == ALLSUM_PUSH ? regions.push_bytes : regions.staging_bytes;
  args->inbox_slots = allsum_inbox_slots(route->grid.variant, comm->terms.ranks);
  if (transfer == ALLSUM_PUSH) return;
  args->staged_sources = args->steps & ALLSUM_DO_STAGE ? UINT32_MAX : 0;
  char *own_input =
      args->input.data ? args->input.data + comm->rank * args->input.part_stride : NULL;
  if (route->writes_sinks) mirror(comm, args->sinks, call->output_buffer, args->output.data);
  if (route->zero_copy) {
    mirror(comm, args->sources, call->input_buffer, own_input);
    return;
  }
  uint32_t offset = transfer == ALLSUM_PULL ? regions.staging_offset : regions.copy_offset;
  if (call->request.by_parts) offset += args->rank * args->parts.staged_pitch;
  mirror(comm, args->sources, &comm->workspace.memory, (char *)args->control + offset);
  if (transfer == ALLSUM_PULL && reads_own_input(comm, call)) {
    args->sources[comm->rank] = own_input;
    args->staged_sources = args->peers;
  }
}

static uint32_t fusion_steps(const allsum_call *call) {
  const allsum_norm *norm = call->norm;
  bool widens = (norm->flags & ALLSUM_NORM_FP32_WEIGHTS) && call->args->dtype != ALLSUM_FLOAT32;
  return (call->args->moe ? ALLSUM_DO_COMBINE_EXPERTS : 0) | (norm->bias ? ALLSUM_DO_BIAS : 0) |
         (norm->flags & ALLSUM_NORM_PRE ? ALLSUM_DO_PRE_NORM : 0) |
         (widens ? ALLSUM_DO_WIDEN_WEIGHTS : 0) | (call->skips_norm ? ALLSUM_DO_SKIP_NORM : 0) |
         (norm->quant ? ALLSUM_DO_QUANTISE : 0);
}

static uint32_t steps_of(const allsum_communicator *comm, const allsum_call *call,
                         const allsum_route *route) {
  static const uint32_t compressions[] = {0, ALLSUM_DO_COMPRESS_FP8, ALLSUM_DO_COMPRESS_BF16};
  uint32_t steps = compressions[call->args->compression] | (call->norm ? fusion_steps(call) : 0);
  // The next kernel's waiting blocks slow down a launch that loops, by more than their start gains.
  bool is_one_round =
      route->chunk_bytes <= (uint64_t)route->grid.clusters * route->grid.teams * route->row_bytes;
  if (!comm->footprint.may_trigger_early) {
    steps |= ALLSUM_DO_TRIGGER_LAST;
  } else if ((call->args->flags & ALLSUM_PDL_EARLY_TRIGGER) && is_one_round) {
    steps |= ALLSUM_DO_EARLY_TRIGGER;
  }
  if (route->method.transfer == ALLSUM_PULL && !route->zero_copy) steps |= ALLSUM_DO_STAGE;
  if (route->writes_sinks) steps |= ALLSUM_DO_WRITE_SINKS;
  if (comm->workspace.is_on_host) steps |= ALLSUM_DO_FENCE_HEADERS;
  return steps;
}

static allsum_kind kind_for(const allsum_kernel_args *args, bool aligned) {
  static const allsum_kind by_format[] = {[ALLSUM_FP8_STATIC] = ALLSUM_KIND_fp8_static,
                                          [ALLSUM_FP8_PER_TOKEN] = ALLSUM_KIND_fp8_token,
                                          [ALLSUM_FP8_PER_GROUP] = ALLSUM_KIND_fp8_group,
                                          [ALLSUM_FP8_PER_GROUP_UE8M0] = ALLSUM_KIND_fp8_group,
                                          [ALLSUM_NVFP4] = ALLSUM_KIND_nvfp4};
  uint32_t fusions = args->steps & ALLSUM_RICH_STEPS;
  if (!aligned || (args->steps & ALLSUM_GENERAL_STEPS)) return ALLSUM_KIND_general;
  if (fusions == ALLSUM_DO_QUANTISE) return by_format[args->quant.format];
  if (fusions == ALLSUM_DO_COMBINE_EXPERTS) return ALLSUM_KIND_experts;
  return fusions ? ALLSUM_KIND_rich : ALLSUM_KIND_lean;
}

// Data that is only moved passes through the fp32 kernels untouched.
static CUfunction kernel_for(const allsum_communicator *comm, const allsum_call *call,
                             const allsum_route *route, bool aligned) {
  allsum_kind kind = kind_for(&comm->args, aligned);
  allsum_dtype dtype =
      allsum_traits_of[call->collective].reduces ? call->args->dtype : ALLSUM_FLOAT32;
  return comm->kernels.functions[route->grid.variant][call->norm != NULL][dtype - 1][kind];
}

static const CUlaunchAttribute pdl = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                      .value.programmaticStreamSerializationAllowed = 1};

static bool uses_pdl(const allsum_communicator *comm, const allsum_call *call) {
  return (call->args->flags & ALLSUM_PDL) && comm->device.is_sm90;
}

// A launch of one block is as small as the gate would be.
static allsum_status launch_gate(allsum_communicator *comm, const allsum_call *call,
                                 const allsum_route *route, CUstream stream) {
  if (!comm->footprint.is_gated || route->grid.cluster * route->grid.clusters == 1)
    return ALLSUM_OK;
  CUlaunchAttribute attribute = pdl;
  CUlaunchConfig config = {1, 1, 1,      ALLSUM_SLICE_PACKETS, 1,
                           1, 0, stream, &attribute,           uses_pdl(comm, call)};
  return ALLSUM_CU(LaunchKernelEx, &config, comm->kernels.gate, (void *[]){&comm->args}, NULL);
}

static allsum_status launch_kernel(allsum_communicator *comm, const allsum_call *call,
                                   const allsum_route *route, bool aligned, CUstream stream) {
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
  if (uses_pdl(comm, call) && route->method.transfer != ALLSUM_COPY_ENGINE) {
    attributes[config.numAttrs++] = pdl;
  }
  return ALLSUM_CU(LaunchKernelEx, &config, kernel_for(comm, call, route, aligned),
                   (void *[]){&comm->args}, NULL);
}

// The ballot's slice and the shard take the copy engine's region, which is not used across nodes.
static allsum_status launch_across_nodes(allsum_communicator *comm, const allsum_call *call,
                                         const allsum_route *route, CUstream stream) {
  allsum_kernel_args *args = &comm->args;
  char *ballot = (char *)args->control + comm->terms.regions.copy_offset;
  char *shard = ballot + ALLSUM_SLICE_BYTES;
  uint64_t slices = allsum_ceil_div(args->wire_end, (uint64_t)ALLSUM_SLICE_PACKETS * args->ranks);
  allsum_dtype dtype = call->args->dtype;
  uint32_t steps = args->steps;
  args->sinks[comm->rank] = shard;
  args->steps = steps | ALLSUM_DO_REDUCE_TO_SHARD;
  ALLSUM_TRY(launch_kernel(comm, call, route, false, stream));
  ALLSUM_TRY(allsum_sum_nodes(&comm->nodes, ballot,
                              (1 + slices) * ALLSUM_SLICE_BYTES / allsum_element_bytes(dtype),
                              dtype, stream));
  mirror(comm, args->sources, &comm->workspace.memory, shard);
  args->steps = (steps & ~(uint32_t)ALLSUM_DO_STAGE) | ALLSUM_DO_GATHER_SHARDS;
  return launch_kernel(comm, call, route, false, stream);
}

static uint64_t *counter_of(allsum_communicator *comm, const allsum_route *route) {
  allsum_counters *counters = &comm->launches[route->method.algorithm == ALLSUM_TWO_SHOT];
  if (route->zero_copy) return &counters->zero_copy;
  if (route->method.transfer == ALLSUM_PUSH) return &counters->push;
  return route->method.transfer == ALLSUM_PULL ? &counters->pull : &counters->copy_engine;
}

allsum_status allsum_launch(allsum_communicator *comm, const allsum_call *call,
                            const allsum_route *route, CUstream stream) {
  allsum_kernel_args *args = &comm->args;
  args->call = allsum_sign(call, route, comm->calls);
  args->digest = allsum_digest(&args->call);
  uint32_t steps = args->steps = steps_of(comm, call, route);
  ALLSUM_TRY(launch_gate(comm, call, route, stream));
  for (uint64_t first = 0; first < route->bytes; first += route->chunk_bytes) {
    allsum_chunk chunk = {first, (uint32_t)allsum_min(route->chunk_bytes, route->bytes - first),
                          route->row_bytes};
    describe_rows(args, route, chunk);
    args->steps = steps;
    if (call->request.by_parts) args->steps |= allsum_describe_parts(args, call, route, chunk);
    bool aligned = allsum_describe_tensors(args, call, route, chunk);
    describe_exchange(comm, call, route);
    if (route->method.transfer == ALLSUM_COPY_ENGINE) {
      ALLSUM_TRY(allsum_stage_by_copy(call, chunk, args->sources[comm->rank], stream));
    }
    ALLSUM_TRY(comm->nodes.count > 1 ? launch_across_nodes(comm, call, route, stream)
                                     : launch_kernel(comm, call, route, aligned, stream));
    ++*counter_of(comm, route);
  }
  return ALLSUM_OK;
}

// Turns a planned call into kernel arguments, and launches its chunks.
#include "csrc/base/arithmetic.h"
#include "csrc/base/error.h"
#include "csrc/call/call.h"

// Push starts each row on a slice of its own.
static void fill_row_args(allsum_kernel_args *args, const allsum_launch_plan *plan,
                          allsum_chunk chunk) {
  args->bytes = chunk.bytes;
  args->row_bytes = chunk.row_bytes;
  args->first_owner = chunk.first ? (uint32_t)(chunk.first / chunk.row_bytes % args->ranks) : 0;
  uint32_t rows = CEIL_DIV(chunk.bytes, chunk.row_bytes);
  args->block_rows = CEIL_DIV(rows, plan->grid.clusters);
  args->row_packets = CEIL_DIV(chunk.row_bytes, ALLSUM_PACKET_BYTES);
  args->wire_pitch = plan->method.transfer == ALLSUM_PUSH
                         ? ROUND_UP(args->row_packets, ALLSUM_SLICE_PACKETS)
                         : args->row_packets;
  uint32_t last_row_bytes = chunk.bytes - (rows - 1) * chunk.row_bytes;
  args->wire_end = (rows - 1) * args->wire_pitch + CEIL_DIV(last_row_bytes, ALLSUM_PACKET_BYTES);
  args->norm.warps = plan->grid.cluster * plan->grid.warps;
}

// Points `table` at every rank's counterpart of `own`, which lies in this rank's part of `memory`.
static void fill_peer_addresses(const allsum_communicator *comm, char **table,
                                const allsum_peer_memory *memory, const char *own) {
  for (int rank = 0; rank < comm->params.ranks; rank++) {
    table[rank] = memory->on[rank] + (own - memory->on[comm->rank]);
  }
}

// Whether the kernel may read this rank's own term where the caller has it. The specialised kernels
// of the all-reduce cannot, and would gain nothing: their staging is in the same memory.
static bool reads_own_input(const allsum_communicator *comm, const allsum_call *call) {
  const allsum_kernel_args *args = &comm->args;
  return (call->request.by_parts || comm->workspace.is_on_host) && !call->args->moe &&
         !call->args->compression && args->input.data && args->input.vector_rows == UINT32_MAX &&
         args->input.stride == args->row_bytes;
}

static void fill_exchange_args(allsum_communicator *comm, const allsum_call *call,
                               const allsum_launch_plan *plan) {
  allsum_kernel_args *args = &comm->args;
  allsum_regions regions = comm->params.regions;
  allsum_transfer transfer = plan->method.transfer;
  args->buffer_offset = transfer == ALLSUM_PUSH ? regions.push_offset : regions.staging_offset;
  args->buffer_bytes = transfer == ALLSUM_PUSH ? regions.push_bytes : regions.staging_bytes;
  args->inbox_slots = allsum_inbox_slots(plan->grid.variant, comm->params.ranks);
  if (transfer == ALLSUM_PUSH) return;
  args->staged_sources = args->features & ALLSUM_FEATURE_STAGE ? UINT32_MAX : 0;
  char *own_input =
      args->input.data ? args->input.data + comm->rank * args->input.part_stride : NULL;
  if (plan->writes_peer_outputs)
    fill_peer_addresses(comm, args->peer_outputs, call->output_buffer, args->output.data);
  if (plan->zero_copy) {
    fill_peer_addresses(comm, args->sources, call->input_buffer, own_input);
    return;
  }
  uint32_t offset = transfer == ALLSUM_PULL ? regions.staging_offset : regions.copy_offset;
  if (call->request.by_parts) offset += args->rank * args->parts.staged_pitch;
  fill_peer_addresses(comm, args->sources, &comm->workspace.memory, (char *)args->control + offset);
  if (transfer == ALLSUM_PULL && reads_own_input(comm, call)) {
    args->sources[comm->rank] = own_input;
    args->staged_sources = args->peers;
  }
}

static uint32_t fusion_features(const allsum_call *call) {
  const allsum_norm *norm = call->norm;
  bool widens = (norm->flags & ALLSUM_NORM_FP32_WEIGHTS) && call->args->dtype != ALLSUM_FLOAT32;
  return (call->args->moe ? ALLSUM_FEATURE_MOE : 0) | (norm->bias ? ALLSUM_FEATURE_BIAS : 0) |
         (norm->flags & ALLSUM_NORM_PRE ? ALLSUM_FEATURE_PRE_NORM : 0) |
         (widens ? ALLSUM_FEATURE_FP32_WEIGHTS : 0) |
         (call->skips_norm ? ALLSUM_FEATURE_SKIP_NORM : 0) |
         (norm->quant ? ALLSUM_FEATURE_QUANTISE : 0);
}

static uint32_t features_of(const allsum_communicator *comm, const allsum_call *call,
                            const allsum_launch_plan *plan) {
  static const uint32_t compressions[] = {0, ALLSUM_FEATURE_COMPRESS_FP8,
                                          ALLSUM_FEATURE_COMPRESS_BF16};
  uint32_t features =
      compressions[call->args->compression] | (call->norm ? fusion_features(call) : 0);
  // The next kernel's waiting blocks slow down a launch that loops, by more than their start gains.
  bool is_one_round =
      plan->chunk_bytes <= (uint64_t)plan->grid.clusters * plan->grid.teams * plan->row_bytes;
  if (!comm->footprint.may_trigger_early) {
    features |= ALLSUM_FEATURE_TRIGGER_LAST;
  } else if ((call->args->flags & ALLSUM_PDL_EARLY_TRIGGER) && is_one_round) {
    features |= ALLSUM_FEATURE_EARLY_TRIGGER;
  }
  if (plan->method.transfer == ALLSUM_PULL && !plan->zero_copy) features |= ALLSUM_FEATURE_STAGE;
  if (plan->writes_peer_outputs) features |= ALLSUM_FEATURE_PEER_OUTPUTS;
  if (comm->workspace.is_on_host) features |= ALLSUM_FEATURE_FENCE_HEADERS;
  return features;
}

static allsum_kind kind_for(const allsum_kernel_args *args, bool aligned) {
  static const allsum_kind by_format[] = {[ALLSUM_FP8_STATIC] = ALLSUM_KIND_fp8_static,
                                          [ALLSUM_FP8_PER_TOKEN] = ALLSUM_KIND_fp8_token,
                                          [ALLSUM_FP8_PER_GROUP] = ALLSUM_KIND_fp8_group,
                                          [ALLSUM_FP8_PER_GROUP_UE8M0] = ALLSUM_KIND_fp8_group,
                                          [ALLSUM_NVFP4] = ALLSUM_KIND_nvfp4};
  uint32_t fusions = args->features & ALLSUM_FUSION_FEATURES;
  if (!aligned || (args->features & ALLSUM_FALLBACK_FEATURES)) return ALLSUM_KIND_fallback;
  if (fusions == ALLSUM_FEATURE_QUANTISE) return by_format[args->quant.format];
  if (fusions == ALLSUM_FEATURE_MOE) return ALLSUM_KIND_moe;
  return fusions ? ALLSUM_KIND_all_fusions : ALLSUM_KIND_basic;
}

// Data that is only moved passes through the fp32 kernels untouched.
static CUfunction kernel_for(const allsum_communicator *comm, const allsum_call *call,
                             const allsum_launch_plan *plan, bool aligned) {
  allsum_kind kind = kind_for(&comm->args, aligned);
  allsum_dtype dtype =
      allsum_traits_of[call->collective].reduces ? call->args->dtype : ALLSUM_FLOAT32;
  return comm->kernels.functions[plan->grid.variant][call->norm != NULL][dtype - 1][kind];
}

static const CUlaunchAttribute pdl = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                      .value.programmaticStreamSerializationAllowed = 1};

static bool uses_pdl(const allsum_communicator *comm, const allsum_call *call) {
  return (call->args->flags & ALLSUM_PDL) && comm->device.is_sm90;
}

// A launch of one block is as small as the gate would be.
static allsum_status launch_gate(allsum_communicator *comm, const allsum_call *call,
                                 const allsum_launch_plan *plan, CUstream stream) {
  if (!comm->footprint.is_gated || plan->grid.cluster * plan->grid.clusters == 1) return ALLSUM_OK;
  CUlaunchAttribute attribute = pdl;
  CUlaunchConfig config = {1, 1, 1,      ALLSUM_SLICE_PACKETS, 1,
                           1, 0, stream, &attribute,           uses_pdl(comm, call)};
  return ALLSUM_CU(LaunchKernelEx, &config, comm->kernels.gate, (void *[]){&comm->args}, NULL);
}

static allsum_status launch_kernel(allsum_communicator *comm, const allsum_call *call,
                                   const allsum_launch_plan *plan, bool aligned, CUstream stream) {
  const allsum_grid *grid = &plan->grid;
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
  if (uses_pdl(comm, call) && plan->method.transfer != ALLSUM_COPY_ENGINE) {
    attributes[config.numAttrs++] = pdl;
  }
  return ALLSUM_CU(LaunchKernelEx, &config, kernel_for(comm, call, plan, aligned),
                   (void *[]){&comm->args}, NULL);
}

// The votes' slice and the shard take the copy engine's region, which is not used across nodes.
static allsum_status launch_across_nodes(allsum_communicator *comm, const allsum_call *call,
                                         const allsum_launch_plan *plan, CUstream stream) {
  allsum_kernel_args *args = &comm->args;
  char *votes = (char *)args->control + comm->params.regions.copy_offset;
  char *shard = votes + ALLSUM_SLICE_BYTES;
  uint64_t slices = CEIL_DIV(args->wire_end, (uint64_t)ALLSUM_SLICE_PACKETS * args->ranks);
  allsum_dtype dtype = call->args->dtype;
  uint32_t features = args->features;
  args->peer_outputs[comm->rank] = shard;
  args->features = features | ALLSUM_FEATURE_REDUCE_TO_SHARD;
  ALLSUM_TRY(launch_kernel(comm, call, plan, false, stream));
  ALLSUM_TRY(allsum_sum_nodes(&comm->nodes, votes,
                              (1 + slices) * ALLSUM_SLICE_BYTES / allsum_element_bytes(dtype),
                              dtype, stream));
  fill_peer_addresses(comm, args->sources, &comm->workspace.memory, shard);
  args->features = (features & ~(uint32_t)ALLSUM_FEATURE_STAGE) | ALLSUM_FEATURE_GATHER_SHARDS;
  return launch_kernel(comm, call, plan, false, stream);
}

static uint64_t *counter_of(allsum_communicator *comm, const allsum_launch_plan *plan) {
  allsum_counters *counters = &comm->launches[plan->method.algorithm == ALLSUM_TWO_SHOT];
  if (plan->zero_copy) return &counters->zero_copy;
  if (plan->method.transfer == ALLSUM_PUSH) return &counters->push;
  return plan->method.transfer == ALLSUM_PULL ? &counters->pull : &counters->copy_engine;
}

allsum_status allsum_launch(allsum_communicator *comm, const allsum_call *call,
                            const allsum_launch_plan *plan, CUstream stream) {
  allsum_kernel_args *args = &comm->args;
  args->call = allsum_signature_of(call, plan, comm->calls);
  args->digest = allsum_digest(&args->call);
  if (call->args->flags & ALLSUM_PDL_EARLY_TRIGGER) {
    allsum_footprint_ask_for_early_trigger(&comm->footprint);
  }
  uint32_t features = args->features = features_of(comm, call, plan);
  ALLSUM_TRY(launch_gate(comm, call, plan, stream));
  for (uint64_t first = 0; first < plan->bytes; first += plan->chunk_bytes) {
    allsum_chunk chunk = {first, (uint32_t)MIN(plan->chunk_bytes, plan->bytes - first),
                          plan->row_bytes};
    fill_row_args(args, plan, chunk);
    args->features = features;
    if (call->request.by_parts) args->features |= allsum_fill_parts_args(args, call, plan, chunk);
    bool aligned = allsum_fill_tensor_args(args, call, plan, chunk);
    fill_exchange_args(comm, call, plan);
    if (plan->method.transfer == ALLSUM_COPY_ENGINE) {
      ALLSUM_TRY(allsum_stage_by_copy(call, chunk, args->sources[comm->rank], stream));
    }
    ALLSUM_TRY(comm->nodes.count > 1 ? launch_across_nodes(comm, call, plan, stream)
                                     : launch_kernel(comm, call, plan, aligned, stream));
    ++*counter_of(comm, plan);
  }
  return ALLSUM_OK;
}

// The steps of init. Each ends in an agreement, so a failure on one rank stops all there.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "csrc/base/arithmetic.h"
#include "csrc/comm/comm.h"
#include "csrc/ipc/agree.h"
#include "csrc/ipc/deferred_free.h"

// A few blocks fill a PCIe link, and each one's polls take from it.
enum { MAX_BLOCKS_ON_HOST = 4 };

typedef struct {
  uint64_t version;  // stays first in every version
  uint64_t size;
  uint64_t workspace_bytes;
  uint64_t transport;
  uint64_t has_multicast;
  allsum_capacity capacity;
} rank_info;

// The local step. Leaves the context current if it succeeds.
static allsum_status open_device(allsum_communicator *comm, bool *pushed) {
  ALLSUM_TRY(allsum_device_open(&comm->device, comm->settings.device));
  ALLSUM_TRY(allsum_context_enter(comm->device.context, pushed));
  ALLSUM_TRY(ALLSUM_CU(StreamCreate, &comm->stream, CU_STREAM_NON_BLOCKING));
  ALLSUM_TRY(allsum_local_state_acquire(&comm->local, &comm->device, comm->stream));
  comm->order =
      (allsum_order){.spans_graphs = comm->settings.orders_graphs, .idle = comm->local->idle};
  return allsum_kernels_load(&comm->kernels, &comm->device, comm->params.ranks);
}

static allsum_status check_same(const char *what, uint64_t first, int rank, uint64_t other) {
  if (first == other) return ALLSUM_OK;
  return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH,
                     "%s is %" PRIu64 " on rank 0, but %" PRIu64 " on rank %d", what, first, other,
                     rank);
}

static allsum_status exchange_rank_info(allsum_communicator *comm, allsum_status status,
                                        allsum_capacity *capacities) {
  rank_info mine = {.version = (uint64_t)allsum_version(),
                    .size = (uint64_t)comm->params.ranks,
                    .workspace_bytes = comm->settings.workspace_bytes,
                    .transport = comm->settings.transport,
                    .has_multicast = (uint64_t)comm->device.has_multicast,
                    .capacity = {.gpu = comm->device.uuid,
                                 .process = comm->device.process,
                                 .sms = comm->device.sms,
                                 .max_blocks = (int)comm->settings.max_blocks}};
  memcpy(mine.capacity.resident_blocks, comm->kernels.resident_blocks,
         sizeof mine.capacity.resident_blocks);
  rank_info all[ALLSUM_MAX_RANKS];
  ALLSUM_TRY(allsum_agree(&comm->segment, status, &mine, all, sizeof mine));
  for (int rank = 0; rank < comm->segment.size; rank++) {
    capacities[rank] = all[rank].capacity;
    comm->shares_process |= rank != comm->rank && capacities[rank].process == comm->device.process;
    comm->has_multicast |= all[rank].has_multicast != 0;
    ALLSUM_TRY(check_same("the allsum version", all[0].version, rank, all[rank].version));
    ALLSUM_TRY(check_same("size", all[0].size, rank, all[rank].size));
    ALLSUM_TRY(
        check_same("workspace_bytes", all[0].workspace_bytes, rank, all[rank].workspace_bytes));
    ALLSUM_TRY(check_same("transport", all[0].transport, rank, all[rank].transport));
  }
  comm->ranks_per_gpu = allsum_count_ranks_per_gpu(capacities, comm->params.ranks);
  return ALLSUM_OK;
}

static allsum_status find_tuning(allsum_communicator *comm) {
  allsum_comm_params *params = &comm->params;
  params->regions = comm->workspace.regions;
  allsum_find_variants(params->variants, params->ranks);
  if (comm->workspace.is_on_host) {
    allsum_host_tuning(&params->tuning, params->ranks);
  } else {
    allsum_default_tuning(&params->tuning, params->ranks, comm->ranks_per_gpu == params->ranks,
                          params->regions);
  }
  params->tuning.serving = allsum_default_serving(comm->workspace.is_on_host, comm->has_multicast);
  const char *profile = comm->settings.profile;
  if (*profile) ALLSUM_TRY(allsum_load_profile(&params->tuning, params->ranks, profile));
  if (comm->settings.serve_up_to != ALLSUM_NOT_SET) {
    params->tuning.serving = (allsum_serving){comm->settings.serve_up_to, "ALLSUM_SERVE_UP_TO"};
  }
  return ALLSUM_OK;
}

static allsum_status agree_on_tuning(allsum_communicator *comm) {
  allsum_status status = find_tuning(comm);
  const allsum_tuning *tuning = &comm->params.tuning;
  struct {
    uint64_t digest, serve_up_to;
  } all[ALLSUM_MAX_RANKS], mine = {allsum_tuning_digest(tuning), tuning->serving.up_to_bytes};
  ALLSUM_TRY(allsum_agree(&comm->segment, status, &mine, all, sizeof mine));
  for (int rank = 1; rank < comm->params.ranks; rank++) {
    if (all[rank].digest != all[0].digest) {
      return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH, "the tuning profile differs between ranks 0 and %d",
                         rank);
    }
    ALLSUM_TRY(
        check_same("the size to serve up to", all[0].serve_up_to, rank, all[rank].serve_up_to));
  }
  return ALLSUM_OK;
}

static void fill_constant_args(allsum_communicator *comm) {
  allsum_kernel_args *args = &comm->args;
  memcpy(args->workspaces, comm->workspace.memory.on, sizeof args->workspaces);
  args->control = (allsum_control *)args->workspaces[comm->rank];
  args->local = (allsum_control *)comm->local->control.address;
  args->generation = comm->local->page->generation;
  args->saw_outdated_launch = &comm->local->device_page->saw_outdated_launch;
  args->rank = (uint32_t)comm->rank;
  args->ranks = (uint32_t)comm->params.ranks;
  args->ranks_inverse = CEIL_DIV(1U << 31, args->ranks);
  args->peers = ((1U << args->ranks) - 1) ^ (1U << args->rank);
  args->record = comm->workspace.record;
  args->timeout_ticks = (uint32_t)CEIL_DIV(comm->settings.timeout_ms * 1000000, ALLSUM_TICK_NS);
}

static allsum_status run_probe(allsum_communicator *comm, CUfunction kernel, unsigned threads) {
  CUlaunchConfig config = {1, 1, 1, threads, 1, 1, 0, comm->stream, NULL, 0};
  ALLSUM_TRY(ALLSUM_CU(LaunchKernelEx, &config, kernel, (void *[]){&comm->args}, NULL));
  return ALLSUM_CU(StreamSynchronize, comm->stream);
}

static allsum_status check_probes(allsum_communicator *comm) {
  ALLSUM_TRY(run_probe(comm, comm->kernels.probe_check, 1));
  uint32_t bad = comm->workspace.registered->bad_probes;
  if (!bad) return ALLSUM_OK;
  int bit = __builtin_ctz(bad);
  return ALLSUM_FAIL(
      ALLSUM_ERROR_UNSUPPORTED,
      "%s rank %d %s rank %d, though the memory is mapped; check the IOMMU and PCIe ACS settings",
      bit < ALLSUM_MAX_RANKS ? "stores from" : "loads from", bit % ALLSUM_MAX_RANKS,
      bit < ALLSUM_MAX_RANKS ? "do not reach" : "come back wrong on", comm->rank);
}

static allsum_status probe_pairs(allsum_communicator *comm) {
  allsum_status stored = run_probe(comm, comm->kernels.probe_store, comm->args.ranks);
  ALLSUM_TRY(allsum_agree(&comm->segment, stored, NULL, NULL, 0));
  return allsum_agree(&comm->segment, check_probes(comm), NULL, NULL, 0);
}

static allsum_status open_workspace(allsum_communicator *comm, bool on_host) {
  comm->workspace.is_on_host = on_host;
  comm->workspace.memory = (allsum_peer_memory){
      .bytes = on_host ? comm->settings.host_workspace_bytes : comm->settings.workspace_bytes,
      .number = ++comm->buffers_made};
  ALLSUM_TRY(allsum_workspace_open(&comm->workspace, &comm->segment, &comm->device, comm->stream));
  fill_constant_args(comm);
  return probe_pairs(comm);
}

// All ranks get the same status from the first try, so all or none make the second.
static allsum_status choose_transport(allsum_communicator *comm) {
  uint64_t asked = comm->settings.transport;
  allsum_status status = open_workspace(comm, asked == ALLSUM_TRANSPORT_HOST);
  if (status != ALLSUM_ERROR_UNSUPPORTED || asked != ALLSUM_TRANSPORT_AUTO) return status;
  (void)snprintf(comm->why_on_host, sizeof comm->why_on_host, "%s", allsum_last_error());
  allsum_log(comm, "falling back to host memory: %s", comm->why_on_host);
  allsum_workspace_close(&comm->workspace, &comm->segment, &comm->device);
  status = open_workspace(comm, true);
  allsum_run_deferred_frees();  // by now every peer has closed the first workspace
  return status;
}

static allsum_status connect(allsum_communicator *comm, allsum_status opened) {
  allsum_capacity capacities[ALLSUM_MAX_RANKS];
  ALLSUM_TRY(exchange_rank_info(comm, opened, capacities));
  ALLSUM_TRY(choose_transport(comm));
  int max_blocks = comm->workspace.is_on_host ? MAX_BLOCKS_ON_HOST : ALLSUM_GRID_BLOCKS;
  ALLSUM_TRY(allsum_footprint_agree(&comm->footprint, &comm->segment, capacities, max_blocks,
                                    comm->params.blocks));
  ALLSUM_TRY(agree_on_tuning(comm));
  ALLSUM_TRY(allsum_agree(&comm->segment, allsum_watchdog_start(comm), NULL, NULL, 0));
  allsum_log(comm,
             "device %d, NUMA node %d, %d ranks per GPU, %d blocks%s, %zu bytes of workspace in %s "
             "memory; choices %s",
             comm->device.handle, comm->device.numa_node, comm->ranks_per_gpu,
             comm->params.blocks[0], comm->footprint.is_gated ? " behind a gate" : "",
             comm->workspace.memory.bytes, comm->workspace.is_on_host ? "host" : "peer",
             comm->params.tuning.source);
  return ALLSUM_OK;
}

allsum_status allsum_comm_set_up(allsum_communicator *comm, allsum_status status) {
  bool pushed = false;
  if (status == ALLSUM_OK) status = open_device(comm, &pushed);
  status = connect(comm, status);
  // It may still use the workspace.
  if (status != ALLSUM_OK && comm->stream) allsum_cu.StreamSynchronize(comm->stream);
  allsum_context_leave(pushed);
  return status;
}

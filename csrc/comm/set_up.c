// The steps of init. Each ends in an agreement, so a failure on one rank stops all there.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "csrc/comm/comm.h"
#include "csrc/ipc/agree.h"
#include "csrc/ipc/parking.h"

// A few blocks fill a PCIe link, and each one's polls take from it.
enum { MOST_BLOCKS_ON_HOST = 4 };

typedef struct {
  uint64_t version;  // stays first in every version
  uint64_t size;
  uint64_t workspace_bytes;
  uint64_t transport;
  uint64_t max_blocks;
  uint64_t has_multicast;
  CUuuid uuid;
  int resident_blocks[ALLSUM_CLUSTER_SIZES];
} introduction;

// The local step. Leaves the context current if it succeeds.
static allsum_status prepare(allsum_comm *comm, bool *pushed, CUstream *stream) {
  ALLSUM_TRY(allsum_device_open(&comm->device, comm->settings.device));
  ALLSUM_TRY(allsum_context_enter(comm->device.context, pushed));
  ALLSUM_TRY(ALLSUM_CU(StreamCreate, stream, CU_STREAM_NON_BLOCKING));
  ALLSUM_TRY(ALLSUM_CU(EventCreate, &comm->last_eager_call, CU_EVENT_DISABLE_TIMING));
  return allsum_kernels_load(&comm->kernels, &comm->device, comm->terms.ranks);
}

static allsum_status check_same(const char *what, uint64_t first, int rank, uint64_t other) {
  if (first == other) return ALLSUM_OK;
  return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH,
                     "%s is %" PRIu64 " on rank 0, but %" PRIu64 " on rank %d", what, first, other,
                     rank);
}

// A launch takes half of what its share of the GPU can hold. That leaves room for the blocks of a
// second communicator, or of the next kernel under PDL.
static allsum_status agree_on_budget(allsum_comm *comm, const introduction *all) {
  int *blocks = comm->terms.blocks;
  for (int size = 0; size < ALLSUM_CLUSTER_SIZES; size++) blocks[size] = ALLSUM_GRID_BLOCKS;
  for (int rank = 0; rank < comm->terms.ranks; rank++) {
    int sharers = 1;
    for (int other = 0; other < comm->terms.ranks; other++) {
      sharers += other != rank && memcmp(&all[rank].uuid, &all[other].uuid, sizeof(CUuuid)) == 0;
    }
    if (sharers > comm->ranks_per_gpu) comm->ranks_per_gpu = sharers;
    if (all[rank].resident_blocks[0] < sharers) {
      return ALLSUM_FAIL(ALLSUM_ERROR_UNSUPPORTED,
                         "%d ranks share the GPU of rank %d, which holds only %d blocks", sharers,
                         rank, all[rank].resident_blocks[0]);
    }
    for (int size = 0; size < ALLSUM_CLUSTER_SIZES; size++) {
      uint64_t share = (uint64_t)(all[rank].resident_blocks[size] / 2 / sharers);
      blocks[size] =
          (int)allsum_min((uint64_t)blocks[size], allsum_min(share, all[rank].max_blocks));
    }
  }
  if (blocks[0] == 0) blocks[0] = 1;
  return ALLSUM_OK;
}

static allsum_status introduce(allsum_comm *comm, allsum_status status) {
  introduction mine = {.version = (uint64_t)allsum_version(),
                       .size = (uint64_t)comm->terms.ranks,
                       .workspace_bytes = comm->settings.workspace_bytes,
                       .transport = comm->settings.transport,
                       .max_blocks = comm->settings.max_blocks,
                       .has_multicast = (uint64_t)comm->device.has_multicast,
                       .uuid = comm->device.uuid};
  memcpy(mine.resident_blocks, comm->kernels.resident_blocks, sizeof mine.resident_blocks);
  introduction all[ALLSUM_MAX_RANKS];
  ALLSUM_TRY(allsum_agree(&comm->board, status, &mine, all, sizeof mine));
  for (int rank = 0; rank < comm->board.size; rank++) {
    comm->has_multicast |= all[rank].has_multicast != 0;
    ALLSUM_TRY(check_same("the allsum version", all[0].version, rank, all[rank].version));
    ALLSUM_TRY(check_same("size", all[0].size, rank, all[rank].size));
    ALLSUM_TRY(
        check_same("workspace_bytes", all[0].workspace_bytes, rank, all[rank].workspace_bytes));
    ALLSUM_TRY(check_same("transport", all[0].transport, rank, all[rank].transport));
  }
  return agree_on_budget(comm, all);
}

static allsum_status find_tuning(allsum_comm *comm) {
  allsum_terms *terms = &comm->terms;
  terms->regions = comm->workspace.regions;
  allsum_find_variants(terms->variants, terms->ranks);
  if (comm->workspace.is_on_host) {
    for (int size = 0; size < ALLSUM_CLUSTER_SIZES; size++) {
      terms->blocks[size] = (int)allsum_min((uint64_t)terms->blocks[size], MOST_BLOCKS_ON_HOST);
    }
    allsum_host_tuning(&terms->tuning, terms->ranks);
  } else {
    allsum_default_tuning(&terms->tuning, terms->ranks, comm->ranks_per_gpu == terms->ranks,
                          terms->regions);
  }
  terms->tuning.serving = allsum_default_serving(comm->workspace.is_on_host, comm->has_multicast);
  const char *profile = comm->settings.profile;
  if (*profile) ALLSUM_TRY(allsum_load_profile(&terms->tuning, terms->ranks, profile));
  if (comm->settings.serve_up_to != ALLSUM_NOT_SET) {
    terms->tuning.serving = (allsum_serving){comm->settings.serve_up_to, "ALLSUM_SERVE_UP_TO"};
  }
  return ALLSUM_OK;
}

static allsum_status agree_on_tuning(allsum_comm *comm) {
  allsum_status status = find_tuning(comm);
  const allsum_tuning *tuning = &comm->terms.tuning;
  struct {
    uint64_t digest, serve_up_to;
  } all[ALLSUM_MAX_RANKS], mine = {allsum_tuning_digest(tuning), tuning->serving.up_to_bytes};
  ALLSUM_TRY(allsum_agree(&comm->board, status, &mine, all, sizeof mine));
  for (int rank = 1; rank < comm->terms.ranks; rank++) {
    if (all[rank].digest != all[0].digest) {
      return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH, "the tuning profile differs between ranks 0 and %d",
                         rank);
    }
    ALLSUM_TRY(
        check_same("the size to serve up to", all[0].serve_up_to, rank, all[rank].serve_up_to));
  }
  return ALLSUM_OK;
}

static void fill_constant_args(allsum_comm *comm) {
  allsum_kernel_args *args = &comm->args;
  memcpy(args->workspaces, comm->workspace.memory.on, sizeof args->workspaces);
  args->control = (allsum_control *)args->workspaces[comm->rank];
  args->local = comm->workspace.local;
  args->rank = (uint32_t)comm->rank;
  args->ranks = (uint32_t)comm->terms.ranks;
  args->ranks_inverse = (uint32_t)allsum_ceil_div(1U << 31, args->ranks);
  args->peers = ((1U << args->ranks) - 1) ^ (1U << args->rank);
  args->record = comm->workspace.record;
  args->timeout_ticks =
      (uint32_t)allsum_ceil_div(comm->settings.timeout_ms * 1000000, ALLSUM_TICK_NS);
}

static allsum_status run_probe(allsum_comm *comm, CUfunction kernel, unsigned threads,
                               CUstream stream) {
  CUlaunchConfig config = {1, 1, 1, threads, 1, 1, 0, stream, NULL, 0};
  ALLSUM_TRY(ALLSUM_CU(LaunchKernelEx, &config, kernel, (void *[]){&comm->args}, NULL));
  return ALLSUM_CU(StreamSynchronize, stream);
}

static allsum_status check_probes(allsum_comm *comm, CUstream stream) {
  ALLSUM_TRY(run_probe(comm, comm->kernels.probe_check, 1, stream));
  uint32_t bad = comm->workspace.registered->bad_probes;
  if (!bad) return ALLSUM_OK;
  int bit = __builtin_ctz(bad);
  return ALLSUM_FAIL(
      ALLSUM_ERROR_UNSUPPORTED,
      "%s rank %d %s rank %d, though the memory is mapped; check the IOMMU and PCIe ACS settings",
      bit < ALLSUM_MAX_RANKS ? "stores from" : "loads from", bit % ALLSUM_MAX_RANKS,
      bit < ALLSUM_MAX_RANKS ? "do not reach" : "come back wrong on", comm->rank);
}

static allsum_status prove_pairs(allsum_comm *comm, CUstream stream) {
  allsum_status stored = run_probe(comm, comm->kernels.probe_store, comm->args.ranks, stream);
  ALLSUM_TRY(allsum_agree(&comm->board, stored, NULL, NULL, 0));
  return allsum_agree(&comm->board, check_probes(comm, stream), NULL, NULL, 0);
}

static allsum_status open_workspace(allsum_comm *comm, bool on_host, CUstream stream) {
  comm->workspace.is_on_host = on_host;
  comm->workspace.memory = (allsum_peer_memory){
      .bytes = on_host ? comm->settings.host_workspace_bytes : comm->settings.workspace_bytes,
      .number = ++comm->buffers_made};
  ALLSUM_TRY(allsum_workspace_open(&comm->workspace, &comm->board, &comm->device, stream));
  fill_constant_args(comm);
  return prove_pairs(comm, stream);
}

// All ranks get the same status from the first try, so all or none make the second.
static allsum_status choose_transport(allsum_comm *comm, CUstream stream) {
  uint64_t asked = comm->settings.transport;
  allsum_status status = open_workspace(comm, asked == ALLSUM_TRANSPORT_HOST, stream);
  if (status != ALLSUM_ERROR_UNSUPPORTED || asked != ALLSUM_TRANSPORT_AUTO) return status;
  (void)snprintf(comm->why_on_host, sizeof comm->why_on_host, "%s", allsum_last_error());
  allsum_log(comm, "falling back to host memory: %s", comm->why_on_host);
  allsum_workspace_close(&comm->workspace, &comm->board, &comm->device);
  status = open_workspace(comm, true, stream);
  allsum_reap_parked();  // by now every peer has closed the first workspace
  return status;
}

static allsum_status connect(allsum_comm *comm, allsum_status prepared, CUstream stream) {
  ALLSUM_TRY(introduce(comm, prepared));
  ALLSUM_TRY(choose_transport(comm, stream));
  ALLSUM_TRY(agree_on_tuning(comm));
  allsum_log(comm,
             "device %d, NUMA node %d, %d ranks per GPU, %d blocks, %zu bytes of workspace in %s "
             "memory; choices %s",
             comm->device.handle, comm->device.numa_node, comm->ranks_per_gpu,
             comm->terms.blocks[0], comm->workspace.memory.bytes,
             comm->workspace.is_on_host ? "host" : "peer", comm->terms.tuning.source);
  return ALLSUM_OK;
}

allsum_status allsum_comm_set_up(allsum_comm *comm, allsum_status status) {
  bool pushed = false;
  CUstream stream = NULL;
  if (status == ALLSUM_OK) status = prepare(comm, &pushed, &stream);
  status = connect(comm, status, stream);
  if (stream) {
    if (status != ALLSUM_OK) allsum_cu.StreamSynchronize(stream);  // it may still use the workspace
    allsum_cu.StreamDestroy(stream);
  }
  allsum_context_leave(pushed);
  return status;
}

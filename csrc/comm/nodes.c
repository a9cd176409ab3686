#include "csrc/comm/nodes.h"

#include "csrc/base/hash.h"
#include "csrc/comm/registry.h"
#include "csrc/ipc/agree.h"

enum { MAX_NODES = 1 << 16, DIGEST_BITS = 64 };

// The nodes can only add, so they vote on each bit of a digest of what shapes a shard.
typedef struct {
  float voters;
  float bits[DIGEST_BITS];
} node_votes;

allsum_status allsum_sum_nodes(const allsum_nodes *nodes, void *shard, size_t count,
                               allsum_dtype dtype, allsum_stream stream) {
  int result = nodes->sum(nodes->user, shard, count, dtype, stream);
  if (result == 0) return ALLSUM_OK;
  return ALLSUM_FAIL(ALLSUM_ERROR_SYSTEM, "the sum_nodes callback returned %d", result);
}

static allsum_status check_request(allsum_communicator *comm, const allsum_nodes *nodes) {
  if (!nodes->sum) return ALLSUM_REFUSE("sum_nodes is NULL");
  if (nodes->count < 1 || nodes->count > MAX_NODES) {
    return ALLSUM_REFUSE("nodes is %d, outside 1 to %d", nodes->count, MAX_NODES);
  }
  if (comm->nodes.sum) return ALLSUM_REFUSE("the communicator has joined its nodes already");
  return allsum_comm_check(comm, NULL);
}

// The votes lie behind the status record, which both the host and the GPU can address.
static allsum_status add_ballots(const allsum_communicator *comm, const allsum_nodes *nodes,
                                 CUstream stream) {
  CUdeviceptr on_host = (CUdeviceptr)(comm->workspace.record + 1);
  char *shard = (char *)comm->args.control + comm->params.regions.copy_offset;
  ALLSUM_TRY(allsum_driver_check(allsum_cu.CtxSynchronize(), "cuCtxSynchronize"));
  ALLSUM_TRY(ALLSUM_CU(MemcpyDtoDAsync, (CUdeviceptr)shard, on_host, sizeof(node_votes), stream));
  ALLSUM_TRY(
      allsum_sum_nodes(nodes, shard, sizeof(node_votes) / sizeof(float), ALLSUM_FLOAT32, stream));
  ALLSUM_TRY(ALLSUM_CU(MemcpyDtoDAsync, on_host, (CUdeviceptr)shard, sizeof(node_votes), stream));
  // Every call takes a vote too, which starts from zero; see csrc/kernels/exchange/nodes.cuh.
  uint32_t *skips = &comm->args.local->skips;
  ALLSUM_TRY(ALLSUM_CU(MemsetD8Async, (CUdeviceptr)skips, 0, sizeof *skips, stream));
  return ALLSUM_CU(MemsetD8Async, (CUdeviceptr)shard, 0, ALLSUM_SLICE_BYTES, stream);
}

static allsum_status compare_terms(const allsum_communicator *comm, const allsum_nodes *nodes) {
  uint64_t digest = allsum_hash(allsum_hash(0, ALLSUM_VERSION), comm->workspace.memory.bytes);
  digest = allsum_hash(allsum_hash(digest, (uint64_t)comm->params.ranks), (uint64_t)comm->rank);
  node_votes *votes = (node_votes *)(comm->workspace.registered + 1);
  votes->voters = 1;
  for (int bit = 0; bit < DIGEST_BITS; bit++) votes->bits[bit] = (float)(digest >> bit & 1);
  allsum_status status = add_ballots(comm, nodes, comm->stream);
  CUresult finished = allsum_cu.StreamSynchronize(comm->stream);
  ALLSUM_TRY(status);
  ALLSUM_TRY(allsum_driver_check(finished, "cuStreamSynchronize"));
  if (votes->voters != (float)nodes->count) {
    return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH, "nodes is %d, but sum_nodes summed over %g",
                       nodes->count, (double)votes->voters);
  }
  for (int bit = 0; bit < DIGEST_BITS; bit++) {
    if (votes->bits[bit] == votes->voters * (float)(digest >> bit & 1)) continue;
    return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH,
                       "the nodes differ in allsum's version, size or workspace_bytes, or "
                       "sum_nodes joins ranks of different numbers");
  }
  return ALLSUM_OK;
}

allsum_status allsum_comm_join_nodes(allsum_comm *handle, int nodes, allsum_sum_nodes_fn sum_nodes,
                                     void *user) {
  allsum_communicator *comm = NULL;
  ALLSUM_TRY(allsum_lock(handle, ALLSUM_OPEN, &comm));
  allsum_nodes joined = {nodes, sum_nodes, user};
  bool pushed = false;
  allsum_status status = allsum_device_enter(&comm->device, &pushed);
  if (status == ALLSUM_OK) status = check_request(comm, &joined);
  comm->segment.deadline = allsum_deadline_in(comm->settings.init_timeout_ms);
  status = allsum_agree(&comm->segment, status, NULL, NULL, 0);
  if (status == ALLSUM_OK) {
    status = allsum_agree(&comm->segment, compare_terms(comm, &joined), NULL, NULL, 0);
  }
  allsum_context_leave(pushed);
  if (status == ALLSUM_OK) comm->nodes = joined;
  allsum_unlock(comm);
  return status;
}

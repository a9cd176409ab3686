// The calls that make communicators. Each names the new one by a key that all its ranks can derive.
#include <sys/random.h>

#include "csrc/base/hash.h"
#include "csrc/nccl_shim/attach.h"
#include "csrc/nccl_shim/group.h"
#include "csrc/nccl_shim/pending_init.h"
#include "csrc/nccl_shim/real_nccl.h"

static nccl_comm *prepare_by_id(const nccl_id *id, nccl_comm *comm) {
  uint64_t key = 0;
  for (size_t i = 0; i < sizeof id->bytes; i++) key = allsum_hash(key, (uint8_t)id->bytes[i]);
  return shim_prepare_init(key, NULL, comm);
}

static nccl_result after_nccl(nccl_result result) {
  shim_record_inits(result);
  return shim_is_in_group() ? result : shim_start_inits(result);
}

nccl_result ncclCommInitRank(nccl_comm *comm, int size, nccl_id id, int rank) {
  SHIM_REQUIRE(CommInitRank);
  return after_nccl(shim_nccl.CommInitRank(prepare_by_id(&id, comm), size, id, rank));
}

nccl_result ncclCommInitRankConfig(nccl_comm *comm, int size, nccl_id id, int rank, void *config) {
  SHIM_REQUIRE(CommInitRankConfig);
  return after_nccl(shim_nccl.CommInitRankConfig(prepare_by_id(&id, comm), size, id, rank, config));
}

nccl_result ncclCommInitRankScalable(nccl_comm *comm, int size, int rank, int id_count,
                                     nccl_id *ids, void *config) {
  SHIM_REQUIRE(CommInitRankScalable);
  if (ids && id_count > 0) prepare_by_id(ids, comm);
  return after_nccl(shim_nccl.CommInitRankScalable(comm, size, rank, id_count, ids, config));
}

nccl_result ncclCommInitAll(nccl_comm *comms, int size, const int *devices) {
  SHIM_REQUIRE(CommInitAll);
  nccl_result result = shim_nccl.CommInitAll(comms, size, devices);
  uint64_t key = 0;
  if (shim_is_error(result) || getentropy(&key, sizeof key) != 0) return result;
  for (int rank = 0; rank < size; rank++) shim_prepare_init(key, NULL, &comms[rank]);
  return after_nccl(result);
}

static nccl_comm *prepare_child(shim_comm *parent, uint64_t members, nccl_comm *child) {
  uint64_t key = allsum_hash(allsum_hash(parent->identity, parent->splits), members);
  return shim_prepare_init(key, parent, child);
}

nccl_result ncclCommSplit(nccl_comm handle, int color, int key, nccl_comm *child, void *config) {
  SHIM_REQUIRE(CommSplit);
  shim_comm *parent = shim_acquire_initialised(handle);
  if (parent) parent->splits++;
  if (parent && color != NCCL_NO_COLOR) child = prepare_child(parent, (uint64_t)color, child);
  shim_release(parent);
  return after_nccl(shim_nccl.CommSplit(handle, color, key, child, config));
}

// The list may be in another order on each rank.
static uint64_t key_of_set(const int *ranks, int count) {
  uint64_t key = 0;
  for (int i = 0; ranks && i < count; i++) key += allsum_hash(0, (uint64_t)ranks[i]);
  return key;
}

nccl_result ncclCommShrink(nccl_comm handle, int *excluded, int excluded_count, nccl_comm *child,
                           void *config, int flags) {
  SHIM_REQUIRE(CommShrink);
  shim_comm *parent = shim_acquire_initialised(handle);
  if (parent && (flags & NCCL_SHRINK_ABORTS)) shim_revoke(parent);
  if (parent) child = prepare_child(parent, key_of_set(excluded, excluded_count), child);
  shim_release(parent);
  return after_nccl(shim_nccl.CommShrink(handle, excluded, excluded_count, child, config, flags));
}

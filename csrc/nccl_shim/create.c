// The calls that make communicators. Each names the new one by a key that all its ranks can derive.
#include <sys/random.h>

#include "csrc/nccl_shim/birth.h"
#include "csrc/nccl_shim/end.h"
#include "csrc/nccl_shim/group.h"
#include "csrc/nccl_shim/real.h"

static nccl_comm *expect_by_id(const nccl_id *id, nccl_comm *comm) {
  return shim_expect_birth(shim_extend_key(1, id, sizeof *id), NULL, comm);
}

static nccl_result conclude(nccl_result result) {
  shim_note_births(result);
  return shim_is_in_group() ? result : shim_start_births(result);
}

nccl_result ncclCommInitRank(nccl_comm *comm, int size, nccl_id id, int rank) {
  SHIM_REQUIRE(CommInitRank);
  return conclude(shim_nccl.CommInitRank(expect_by_id(&id, comm), size, id, rank));
}

nccl_result ncclCommInitRankConfig(nccl_comm *comm, int size, nccl_id id, int rank, void *config) {
  SHIM_REQUIRE(CommInitRankConfig);
  return conclude(shim_nccl.CommInitRankConfig(expect_by_id(&id, comm), size, id, rank, config));
}

nccl_result ncclCommInitRankScalable(nccl_comm *comm, int size, int rank, int id_count,
                                     nccl_id *ids, void *config) {
  SHIM_REQUIRE(CommInitRankScalable);
  if (ids && id_count > 0) expect_by_id(ids, comm);
  return conclude(shim_nccl.CommInitRankScalable(comm, size, rank, id_count, ids, config));
}

nccl_result ncclCommInitAll(nccl_comm *comms, int size, const int *devices) {
  SHIM_REQUIRE(CommInitAll);
  nccl_result result = shim_nccl.CommInitAll(comms, size, devices);
  uint64_t key = 0;
  if (shim_is_error(result) || getentropy(&key, sizeof key) != 0) return result;
  for (int rank = 0; rank < size; rank++) shim_expect_birth(key, NULL, &comms[rank]);
  return conclude(result);
}

static nccl_comm *expect_child(shim_comm *parent, uint64_t members, nccl_comm *child) {
  uint64_t lineage[] = {parent->identity, parent->splits, members};
  return shim_expect_birth(shim_extend_key(1, lineage, sizeof lineage), parent, child);
}

nccl_result ncclCommSplit(nccl_comm handle, int color, int key, nccl_comm *child, void *config) {
  SHIM_REQUIRE(CommSplit);
  shim_comm *parent = shim_acquire_settled(handle);
  if (parent) parent->splits++;
  if (parent && color != NCCL_NO_COLOR) child = expect_child(parent, (uint64_t)color, child);
  shim_release(parent);
  return conclude(shim_nccl.CommSplit(handle, color, key, child, config));
}

// The list may be in another order on each rank.
static uint64_t key_of_set(const int *ranks, int count) {
  uint64_t key = 0;
  for (int i = 0; ranks && i < count; i++) {
    uint64_t term = shim_extend_key(1, &ranks[i], sizeof *ranks);
    key += shim_extend_key(term, &term, sizeof term);
  }
  return key;
}

nccl_result ncclCommShrink(nccl_comm handle, int *excluded, int excluded_count, nccl_comm *child,
                           void *config, int flags) {
  SHIM_REQUIRE(CommShrink);
  shim_comm *parent = shim_acquire_settled(handle);
  if (parent && (flags & NCCL_SHRINK_ABORTS)) shim_revoke(parent);
  if (parent) child = expect_child(parent, key_of_set(excluded, excluded_count), child);
  shim_release(parent);
  return conclude(shim_nccl.CommShrink(handle, excluded, excluded_count, child, config, flags));
}

// The calls that make communicators. Each names the new one by a key that all its ranks can derive.
#include <sys/random.h>

#include "csrc/nccl_shim/birth.h"
#include "csrc/nccl_shim/end.h"
#include "csrc/nccl_shim/group.h"
#include "csrc/nccl_shim/real.h"

static nccl_comm *expect_by_id(const nccl_id *id, nccl_comm *comm) {
  return front_expect_birth(front_extend_key(1, id, sizeof *id), NULL, comm);
}

static nccl_result conclude(nccl_result result) {
  front_note_births(result);
  return front_is_in_group() ? result : front_start_births(result);
}

nccl_result ncclCommInitRank(nccl_comm *comm, int size, nccl_id id, int rank) {
  FRONT_REQUIRE(CommInitRank);
  return conclude(front_nccl.CommInitRank(expect_by_id(&id, comm), size, id, rank));
}

nccl_result ncclCommInitRankConfig(nccl_comm *comm, int size, nccl_id id, int rank, void *config) {
  FRONT_REQUIRE(CommInitRankConfig);
  return conclude(front_nccl.CommInitRankConfig(expect_by_id(&id, comm), size, id, rank, config));
}

nccl_result ncclCommInitRankScalable(nccl_comm *comm, int size, int rank, int id_count,
                                     nccl_id *ids, void *config) {
  FRONT_REQUIRE(CommInitRankScalable);
  if (ids && id_count > 0) expect_by_id(ids, comm);
  return conclude(front_nccl.CommInitRankScalable(comm, size, rank, id_count, ids, config));
}

nccl_result ncclCommInitAll(nccl_comm *comms, int size, const int *devices) {
  FRONT_REQUIRE(CommInitAll);
  nccl_result result = front_nccl.CommInitAll(comms, size, devices);
  uint64_t key = 0;
  if (front_is_error(result) || getentropy(&key, sizeof key) != 0) return result;
  for (int rank = 0; rank < size; rank++) front_expect_birth(key, NULL, &comms[rank]);
  return conclude(result);
}

static nccl_comm *expect_child(front_comm *parent, uint64_t members, nccl_comm *child) {
  uint64_t lineage[] = {parent->identity, parent->splits, members};
  return front_expect_birth(front_extend_key(1, lineage, sizeof lineage), parent, child);
}

nccl_result ncclCommSplit(nccl_comm handle, int color, int key, nccl_comm *child, void *config) {
  FRONT_REQUIRE(CommSplit);
  front_comm *parent = front_acquire_settled(handle);
  if (parent) parent->splits++;
  if (parent && color != NCCL_NO_COLOR) child = expect_child(parent, (uint64_t)color, child);
  front_release(parent);
  return conclude(front_nccl.CommSplit(handle, color, key, child, config));
}

// The list may be in another order on each rank.
static uint64_t key_of_set(const int *ranks, int count) {
  uint64_t key = 0;
  for (int i = 0; ranks && i < count; i++) {
    uint64_t term = front_extend_key(1, &ranks[i], sizeof *ranks);
    key += front_extend_key(term, &term, sizeof term);
  }
  return key;
}

nccl_result ncclCommShrink(nccl_comm handle, int *excluded, int excluded_count, nccl_comm *child,
                           void *config, int flags) {
  FRONT_REQUIRE(CommShrink);
  front_comm *parent = front_acquire_settled(handle);
  if (parent && (flags & NCCL_SHRINK_ABORTS)) front_revoke(parent);
  if (parent) child = expect_child(parent, key_of_set(excluded, excluded_count), child);
  front_release(parent);
  return conclude(front_nccl.CommShrink(handle, excluded, excluded_count, child, config, flags));
}

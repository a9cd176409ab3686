#include "csrc/comm/footprint.h"

#include <pthread.h>

#include "csrc/base/arithmetic.h"
#include "csrc/ipc/agree.h"

enum {
  MAX_DEFAULT_BLOCKS = 32,
  MAX_GATED = 7,  // so that eight communicators fit on a GPU at once
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allsum_footprint *reservations;

int allsum_count_ranks_per_gpu(const allsum_capacity *all, int ranks) {
  int most = 0;
  for (int rank = 0; rank < ranks; rank++) {
    int sharers = 0;
    for (int other = 0; other < ranks; other++) {
      sharers += allsum_is_same_gpu(&all[rank].gpu, &all[other].gpu);
    }
    most = MAX(most, sharers);
  }
  return most;
}

// ---- The blocks of a launch ---------------------------------------------------------------------

// Where ranks share a GPU, all but the late one wait on it.
static int waiting_ranks(int sharers) { return MAX(sharers - 1, 1); }

// With a GPU for each rank, there is room for two such communicators.
static int ungated_blocks(const allsum_capacity *rank, int sharers) {
  return rank->sms / 2 / MAX(waiting_ranks(sharers), 2);
}

// Gated launches divide what the others leave when all their ranks have arrived.
static int gated_blocks(const allsum_capacity *rank, int sharers) {
  int left = rank->resident_blocks[0] - rank->sms / 2 * sharers / waiting_ranks(sharers);
  return left / MAX_GATED / sharers;
}

static void count_blocks(const allsum_capacity *all, int ranks, int sharers, int most,
                         bool is_gated, int blocks[ALLSUM_CLUSTER_SIZES]) {
  for (int size = 0; size < ALLSUM_CLUSTER_SIZES; size++) blocks[size] = most;
  for (const allsum_capacity *rank = all; rank < all + ranks; rank++) {
    int wanted = MIN(MAX_DEFAULT_BLOCKS, ungated_blocks(rank, sharers));
    if (is_gated) wanted = MIN(wanted, gated_blocks(rank, sharers));
    if (ranks == 1) wanted = most;  // it waits for nobody
    if (rank->max_blocks) wanted = rank->max_blocks;
    // Whatever is asked for, a launch leaves room for the next one under PDL.
    for (int size = 0; size < ALLSUM_CLUSTER_SIZES; size++) {
      blocks[size] = MIN(blocks[size], MIN(wanted, rank->resident_blocks[size] / 2 / sharers));
    }
  }
  blocks[0] = MAX(blocks[0], 1);
}

// ---- Reservations -------------------------------------------------------------------------------

// The first on a GPU always gets what it asks for.
static void reserve(allsum_footprint *footprint, const allsum_capacity *own, int sms) {
  pthread_mutex_lock(&lock);
  int reserved = 0;
  for (const allsum_footprint *other = reservations; other; other = other->next) {
    if (allsum_is_same_gpu(&other->gpu, &own->gpu)) reserved += other->reserved_sms;
  }
  footprint->is_gated = reserved > 0 && sms > 0 && reserved + sms > own->sms / 2;
  if (!footprint->is_gated) {
    *footprint = (allsum_footprint){.next = reservations, .gpu = own->gpu, .reserved_sms = sms};
    reservations = footprint;
  }
  pthread_mutex_unlock(&lock);
}

void allsum_footprint_ask_for_early_trigger(allsum_footprint *footprint) {
  if (footprint->may_trigger_early || footprint->is_gated) return;
  pthread_mutex_lock(&lock);
  const allsum_footprint *other = reservations;
  while (other && !(other->may_trigger_early && allsum_is_same_gpu(&other->gpu, &footprint->gpu))) {
    other = other->next;
  }
  footprint->may_trigger_early = !other;
  pthread_mutex_unlock(&lock);
}

void allsum_footprint_release(allsum_footprint *footprint) {
  pthread_mutex_lock(&lock);
  allsum_footprint **link = &reservations;
  while (*link && *link != footprint) link = &(*link)->next;
  if (*link) *link = footprint->next;
  pthread_mutex_unlock(&lock);
}

// Of the ranks in one process on one GPU, the first reserves for all.
static bool reserves(const allsum_capacity *all, int rank) {
  for (int other = 0; other < rank; other++) {
    if (all[other].process == all[rank].process &&
        allsum_is_same_gpu(&all[other].gpu, &all[rank].gpu)) {
      return false;
    }
  }
  return true;
}

static allsum_status agree_on_reservations(allsum_footprint *footprint, allsum_segment *segment) {
  bool is_gated[ALLSUM_MAX_RANKS];
  ALLSUM_TRY(allsum_agree(segment, ALLSUM_OK, &footprint->is_gated, is_gated, sizeof *is_gated));
  for (int rank = 0; rank < segment->size; rank++) footprint->is_gated |= is_gated[rank];
  if (footprint->is_gated) allsum_footprint_release(footprint);
  return ALLSUM_OK;
}

allsum_status allsum_footprint_agree(allsum_footprint *footprint, allsum_segment *segment,
                                     const allsum_capacity *all, int most,
                                     int blocks[ALLSUM_CLUSTER_SIZES]) {
  int sharers = allsum_count_ranks_per_gpu(all, segment->size);
  for (int rank = 0; rank < segment->size; rank++) {
    if (all[rank].resident_blocks[0] >= sharers) continue;
    return ALLSUM_FAIL(ALLSUM_ERROR_UNSUPPORTED,
                       "%d ranks share the GPU of rank %d, which holds only %d blocks", sharers,
                       rank, all[rank].resident_blocks[0]);
  }
  *footprint = (allsum_footprint){.may_trigger_early = segment->size == 1};
  count_blocks(all, segment->size, sharers, most, false, blocks);
  int sms = reserves(all, segment->rank) ? blocks[0] * waiting_ranks(sharers) : 0;
  if (segment->size > 1) reserve(footprint, &all[segment->rank], sms);
  ALLSUM_TRY(agree_on_reservations(footprint, segment));
  count_blocks(all, segment->size, sharers, most, footprint->is_gated, blocks);
  return ALLSUM_OK;
}

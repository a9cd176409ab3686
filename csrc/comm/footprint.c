#include "csrc/comm/footprint.h"

#include <pthread.h>

#include "csrc/ipc/agree.h"

enum {
  MOST_DEFAULT_BLOCKS = 32,
  MOST_GATED = 7,  // so that eight communicators fit on a GPU at once
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allsum_footprint *reservations;

static int least(int a, int b) { return a < b ? a : b; }
static int most_of(int a, int b) { return a > b ? a : b; }

int allsum_count_ranks_per_gpu(const allsum_capacity *all, int ranks) {
  int most = 0;
  for (int rank = 0; rank < ranks; rank++) {
    int sharers = 0;
    for (int other = 0; other < ranks; other++) {
      sharers += allsum_is_same_gpu(&all[rank].gpu, &all[other].gpu);
    }
    most = most_of(most, sharers);
  }
  return most;
}

// ---- The blocks of a launch ---------------------------------------------------------------------

// Where ranks share a GPU, all but the late one wait on it.
static int waiting_ranks(int sharers) { return most_of(sharers - 1, 1); }

// With a GPU for each rank, there is room for two such communicators.
static int ungated_blocks(const allsum_capacity *rank, int sharers) {
  return rank->sms / 2 / most_of(waiting_ranks(sharers), 2);
}

// Gated launches divide what the others leave when all their ranks have arrived.
static int gated_blocks(const allsum_capacity *rank, int sharers) {
  int left = rank->resident_blocks[0] - rank->sms / 2 * sharers / waiting_ranks(sharers);
  return left / MOST_GATED / sharers;
}

static void count_blocks(const allsum_capacity *all, int ranks, int most, bool is_gated,
                         int blocks[ALLSUM_CLUSTER_SIZES]) {
  int sharers = allsum_count_ranks_per_gpu(all, ranks);
  for (int size = 0; size < ALLSUM_CLUSTER_SIZES; size++) blocks[size] = most;
  for (const allsum_capacity *rank = all; rank < all + ranks; rank++) {
    int wanted = least(MOST_DEFAULT_BLOCKS, ungated_blocks(rank, sharers));
    if (is_gated) wanted = least(wanted, gated_blocks(rank, sharers));
    if (ranks == 1) wanted = most;  // it waits for nobody
    if (rank->max_blocks) wanted = rank->max_blocks;
    // Whatever is asked for, a launch leaves room for the next one under PDL.
    for (int size = 0; size < ALLSUM_CLUSTER_SIZES; size++) {
      blocks[size] = least(blocks[size], least(wanted, rank->resident_blocks[size] / 2 / sharers));
    }
  }
  blocks[0] = most_of(blocks[0], 1);
}

// ---- Reservations -------------------------------------------------------------------------------

// The first on a GPU always gets what it asks for.
static void reserve(allsum_footprint *footprint, const allsum_capacity *own, int sms) {
  pthread_mutex_lock(&lock);
  int reserved = 0;
  for (const allsum_footprint *other = reservations; other; other = other->next) {
    if (!allsum_is_same_gpu(&other->gpu, &own->gpu)) continue;
    reserved += other->reserved_sms;
    if (other->may_trigger_early) footprint->may_trigger_early = false;
  }
  footprint->is_gated = reserved > 0 && reserved + sms > own->sms / 2;
  if (!footprint->is_gated) {
    footprint->gpu = own->gpu;
    footprint->reserved_sms = sms;
    footprint->next = reservations;
    reservations = footprint;
  }
  pthread_mutex_unlock(&lock);
}

void allsum_footprint_give_up(allsum_footprint *footprint) {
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

static allsum_status agree_on_reservations(allsum_footprint *footprint, allsum_board *board) {
  struct {
    bool is_gated, may_trigger_early;
  } all[ALLSUM_MAX_RANKS], mine = {footprint->is_gated, footprint->may_trigger_early};
  ALLSUM_TRY(allsum_agree(board, ALLSUM_OK, &mine, all, sizeof mine));
  pthread_mutex_lock(&lock);
  for (int rank = 0; rank < board->size; rank++) {
    footprint->is_gated |= all[rank].is_gated;
    footprint->may_trigger_early &= all[rank].may_trigger_early && !all[rank].is_gated;
  }
  pthread_mutex_unlock(&lock);
  if (footprint->is_gated) allsum_footprint_give_up(footprint);
  return ALLSUM_OK;
}

allsum_status allsum_footprint_agree(allsum_footprint *footprint, allsum_board *board,
                                     const allsum_capacity *all, int most,
                                     int blocks[ALLSUM_CLUSTER_SIZES]) {
  int sharers = allsum_count_ranks_per_gpu(all, board->size);
  for (int rank = 0; rank < board->size; rank++) {
    if (all[rank].resident_blocks[0] >= sharers) continue;
    return ALLSUM_FAIL(ALLSUM_ERROR_UNSUPPORTED,
                       "%d ranks share the GPU of rank %d, which holds only %d blocks", sharers,
                       rank, all[rank].resident_blocks[0]);
  }
  *footprint = (allsum_footprint){.may_trigger_early = true};
  count_blocks(all, board->size, most, false, blocks);
  if (board->size > 1 && reserves(all, board->rank)) {
    reserve(footprint, &all[board->rank], blocks[0] * waiting_ranks(sharers));
  }
  ALLSUM_TRY(agree_on_reservations(footprint, board));
  count_blocks(all, board->size, most, footprint->is_gated, blocks);
  return ALLSUM_OK;
}

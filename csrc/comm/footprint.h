// How much of the GPU a communicator's kernels may occupy while they wait for their peers.
//
// A waiting block takes a whole SM from a GEMM, and a GEMM in clusters of eight needs eight free
// SMs side by side. If such a GEMM comes before the call that the blocks wait for, neither ever
// ends. So all the waiting blocks of a process together get at most half of a GPU's SMs.
//
// Communicators reserve their part of that half in the order of init. One that comes too late is
// gated: a single warp waits for the peers, and only then does the wide kernel start.
#pragma once

#include "csrc/ipc/device.h"
#include "csrc/ipc/shared_segment.h"
#include "csrc/plan/variants.h"

// What a rank tells the others at init.
typedef struct {
  CUuuid gpu;
  uint64_t process;
  int sms;
  int resident_blocks[ALLSUM_CLUSTER_SIZES];
  int max_blocks;  // 0 for the default
} allsum_capacity;

typedef struct allsum_footprint {
  struct allsum_footprint *next;  // among the process's reservations
  CUuuid gpu;
  int reserved_sms;
  bool is_gated;
  bool may_trigger_early;
} allsum_footprint;

// How many ranks share the fullest GPU.
int allsum_count_ranks_per_gpu(const allsum_capacity *all, int ranks);

// Collective. Fills in allsum_comm_params' `blocks`, with no more than `most`. Release the
// footprint even if this fails.
allsum_status allsum_footprint_agree(allsum_footprint *footprint, allsum_segment *segment,
                                     const allsum_capacity *all, int most,
                                     int blocks[ALLSUM_CLUSTER_SIZES]);

// A kernel that starts early may fill the GPU, so two communicators that allowed that could each
// keep the other off one rank's GPU. Sets `may_trigger_early` for the first on a GPU that asks.
void allsum_footprint_ask_for_early_trigger(allsum_footprint *footprint);

void allsum_footprint_release(allsum_footprint *footprint);

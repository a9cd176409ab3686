// Advances the epoch for a call that this rank refused, or that was empty. It waits for no peer.
#include "csrc/kernels/core/launch.cuh"

// One thread.
ALLSUM_KERNEL(allsum_skip_call, Args) {
  pdl_wait();
  add_relaxed_gpu(&args.local->epoch_counter, kEpochsPerSkip * ALLSUM_GRID_BLOCKS);
  add_relaxed_gpu(&args.local->skips, 1);
  for (uint32_t i = 0; i < kEpochsPerSkip; i++) {
    increment_relaxed_gpu(&args.local->started, kLastEpoch);
  }
}

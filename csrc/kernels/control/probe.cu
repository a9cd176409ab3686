// Tests at init that each pair of ranks can reach each other. Neither kernel waits: the hosts hold
// a barrier between the two.
#include "csrc/kernels/core/failure.cuh"

ALLSUM_DEVICE uint32_t token(uint32_t from, uint32_t to) { return 0xA1150000 | from << 8 | to; }

// One thread per rank.
ALLSUM_KERNEL(allsum_probe_store, Args) {
  pdl_wait();
  uint32_t peer = threadIdx.x;
  store_relaxed_sys(&control_of(args, peer)->probes[args.rank], token(args.rank, peer));
}

// One thread.
ALLSUM_KERNEL(allsum_probe_check, Args) {
  pdl_wait();
  uint32_t bad = 0;
  for (uint32_t peer = 0; peer < args.ranks; peer++) {
    if (load_relaxed_sys(&args.control->probes[peer]) != token(peer, args.rank)) bad |= 1U << peer;
    if (load_relaxed_sys(&control_of(args, peer)->probes[peer]) != token(peer, peer)) {
      bad |= 1U << (ALLSUM_MAX_RANKS + peer);
    }
  }
  store_relaxed_sys(&args.record->bad_probes, bad);
}

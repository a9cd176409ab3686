// Keeps the nodes in step, though all that passes between them is the caller's sum of a shard.
//
// The slice before the shard is summed with it. Lane i votes there on bit i of the number of
// skipped calls, so nodes that differ in it leave votes on both sides. A node that has failed says
// so too.
#pragma once

#include "csrc/kernels/core/launch.cuh"

struct alignas(kPacketBytes) NodeVotes {
  uint32_t votes[2];  // for a clear bit, and for a set one
  uint32_t failures;  // zero from the join on, until a node fails
};

// Positive in every float type, so a sum of votes is never zero.
constexpr uint32_t kVote = 0x3F803F80;

ALLSUM_DEVICE NodeVotes *own_votes(const Args &args) {
  return reinterpret_cast<NodeVotes *>(args.peer_outputs[args.rank] - ALLSUM_SLICE_BYTES) +
         lane_index();
}

// At the end of the launch that makes the shard.
ALLSUM_DEVICE void cast_votes(const Args &args, const Launch &launch) {
  if (threadIdx.x >= kWarp || threadIdx.y != 0) return;
  if (launch.failed) store_weak(&own_votes(args)->failures, kVote);
  if (block_index() != 0) return;
  uint32_t bit = load_weak(&args.local->skips) >> lane_index() & 1;
  store_weak(&own_votes(args)->votes[bit], kVote);
  store_weak(&own_votes(args)->votes[1 - bit], 0U);
}

// At the start of the launch that gathers the shards.
ALLSUM_DEVICE void check_votes(const Args &args, Launch &launch) {
  if (launch.failed) return;
  const NodeVotes *sum = own_votes(args);
  if (load_weak(&sum->failures)) {
    fail(args, launch, ALLSUM_OTHER_NODE_FAILED);
  } else if (load_weak(&sum->votes[0]) && load_weak(&sum->votes[1])) {
    fail(args, launch, ALLSUM_NODES_OUT_OF_STEP);
  }
}

// What every launch does: advance the epoch, and exchange a header with each peer.
//
// The epoch numbers the launches. It lives on the device, so a graph replays without the host. Each
// block adds an increment to a counter as it ends. The increments of a grid total
// ALLSUM_GRID_BLOCKS, so counter / ALLSUM_GRID_BLOCKS changes only when the last block ends, and
// every thread can read the epoch with a plain load and no barrier.
//
// A header holds the epoch and a digest of the call. The epoch's parity picks one of two buffers.
// No block ends before it has every peer's header, and a peer sends that only after its previous
// launch is complete. So when launch k + 2 starts, nobody still uses the buffer of launch k.
//
// A skipped call advances the epoch too (skip.cu). If only some ranks skip it, their next headers
// match nobody's, whether that launch is eager or was captured long before.
//
// A header also publishes what earlier kernels stored. In GPU memory their completion is enough; in
// host memory the header is released and acquired.
//
// A failed thread sends nothing and waits for nothing, but still joins its block's barriers. A
// launch that starts out failed touches no workspace, since its communicator may be destroyed.
#pragma once

#include "csrc/kernels/core/failure.cuh"

constexpr uint32_t kNoRank = ALLSUM_MAX_RANKS;

struct Launch {
  uint32_t peer;             // whose header and flag this thread polls, or kNoRank
  uint64_t *header_to_send;  // for even epochs; NULL but in the first block
  uint64_t *header_to_poll;
  uint32_t increment;  // of the epoch counter; 0 but in a block's first thread
  uint32_t epoch;
  uint32_t failed;
  uint32_t started;  // in the first thread: the launches that began before this one
  bool lacks_header;
  bool fences_headers;
};

struct Wait {
  uint32_t polls;
  uint32_t since;
};

ALLSUM_DEVICE bool is_block_leader() { return (threadIdx.x | threadIdx.y) == 0; }
ALLSUM_DEVICE bool is_grid_leader() {
  return (threadIdx.x | threadIdx.y | blockIdx.x | blockIdx.y) == 0;
}
ALLSUM_DEVICE bool has_peer(const Launch &launch) { return launch.peer != kNoRank; }

ALLSUM_DEVICE uint64_t own_header(const Args &args, const Launch &launch) {
  return static_cast<uint64_t>(launch.epoch) << 32 | args.digest;
}

ALLSUM_DEVICE uint64_t *for_this_epoch(const Launch &launch, uint64_t *even_header) {
  return even_header + parity_of(launch.epoch) * ALLSUM_MAX_RANKS;
}

// From the even launches' buffer to this one's.
ALLSUM_DEVICE uint32_t buffer_shift(const Args &args, const Launch &launch) {
  return parity_of(launch.epoch) * args.buffer_bytes;
}

// A failed launch exchanges an empty tile.
ALLSUM_DEVICE Tile unless_failed(const Launch &launch, Tile tile) {
  return only_if(!launch.failed, tile);
}

ALLSUM_DEVICE void fail(const Args &args, Launch &launch, uint32_t status) {
  launch.failed = failure_of(status, args.rank);
  mark_failed(args, launch.failed);
}

// Call after each poll that failed. False once the launch has.
ALLSUM_DEVICE bool keep_waiting(const Args &args, Launch &launch, Wait &wait, uint32_t awaited) {
  if (__builtin_expect(!spin(wait.polls), 1)) return true;
  launch.failed = find_failure(args, launch.epoch, wait.since, awaited);
  if (launch.failed) mark_failed(args, launch.failed);
  return !launch.failed;
}

// Waits for the stream's earlier kernels, and starts the load of the epoch, which then overlaps any
// loads that follow.
template <class K>
ALLSUM_DEVICE Launch begin_launch(const Args &args) {
  uint32_t peer = min(threadIdx.x, args.ranks - 1);
  bool polls = threadIdx.y == 0 && threadIdx.x == peer && peer != args.rank;
  uint64_t *theirs = &control_of(args, peer)->headers[0][args.rank];
  Launch launch = {};
  launch.peer = polls ? peer : kNoRank;
  launch.fences_headers = has_feature<K>(args, ALLSUM_FEATURE_FENCE_HEADERS);
  launch.header_to_send = precompute<K>(polls && block_index() == 0 ? theirs : nullptr);
  launch.header_to_poll = precompute<K>(&args.control->headers[0][peer]);
  uint32_t increment = block_index() == 0 ? ALLSUM_GRID_BLOCKS + 1 - gridDim.x * gridDim.y : 1;
  launch.increment = pin_in_register(is_block_leader() ? increment : 0);
  bool counts = is_grid_leader();
  pdl_wait();
  if (counts) launch.started = increment_relaxed_gpu(&args.local->started, kLastEpoch);
  launch.epoch = load_weak(&args.local->epoch_counter) / ALLSUM_GRID_BLOCKS;
  uint64_t failure_word = load_weak(reinterpret_cast<const uint64_t *>(&args.local->failure));
  launch.failed = static_cast<uint32_t>(failure_word) |
                  (static_cast<uint32_t>(failure_word >> 32) ^ args.generation);
  launch.lacks_header = polls && !launch.failed;
  return launch;
}

ALLSUM_DEVICE void send_header(const Args &args, const Launch &launch) {
  if (launch.header_to_send && !launch.failed) {
    uint64_t *to = for_this_epoch(launch, launch.header_to_send);
    if (launch.fences_headers) store_release_sys(to, own_header(args, launch));
    if (!launch.fences_headers) store_relaxed_sys(to, own_header(args, launch));
  }
}

// Call these two once the first stores are on their way: they can wait, but the stores cannot.
ALLSUM_DEVICE void trigger_pdl_if_early(const Args &args) {
  if (args.features & ALLSUM_FEATURE_EARLY_TRIGGER) pdl_trigger();
}

// Fails if more launches have begun than have ended. A peer may take this launch's data for the
// other's, so the report cannot wait.
ALLSUM_DEVICE void check_overlap(const Args &args, Launch &launch) {
  if (is_grid_leader() && !launch.failed && launch.started != launch.epoch) {
    fail(args, launch, ALLSUM_ERROR_OVERLAP);
    report_failure(args);
  }
}

// Call beside a poll, so that the header costs no round trip of its own.
ALLSUM_DEVICE void peek_header(const Args &args, Launch &launch) {
  uint64_t header = own_header(args, launch);
  const uint64_t *from = for_this_epoch(launch, launch.header_to_poll);
  if (launch.lacks_header) {
    header = launch.fences_headers ? load_acquire_sys(from) : load_relaxed_sys(from);
  }
  launch.lacks_header = header != own_header(args, launch);
}

// Returns once every peer has started this same call, and fails the block as one if any thread has.
ALLSUM_DEVICE void await_headers(const Args &args, Launch &launch) {
  if (launch.lacks_header && !launch.failed) {
    Wait wait = {};
    while (load_acquire_sys(for_this_epoch(launch, launch.header_to_poll)) !=
               own_header(args, launch) &&
           keep_waiting(args, launch, wait, launch.peer)) {
    }
  }
  launch.lacks_header = false;
  launch.failed = sync_block_or(launch.failed);
}

// Leaves `failed` the same in the whole block.
ALLSUM_DEVICE void end_launch(const Args &args, Launch &launch) {
  await_headers(args, launch);
  if (launch.increment) add_relaxed_gpu(&args.local->epoch_counter, launch.increment);
}

// After end_launch, in a block that has failed. The thread that sent a header takes it back, or a
// peer that starts late would finish the call with whatever this launch had sent.
ALLSUM_DEVICE void announce_failure(const Args &args, uint32_t epoch) {
  if (is_block_leader()) report_failure(args);
  uint32_t peer = threadIdx.x;
  if (block_index() != 0 || threadIdx.y != 0 || peer >= args.ranks || is_outdated(args)) return;
  uint64_t other_parity = static_cast<uint64_t>(epoch ^ 1) << 32;
  store_relaxed_sys(&control_of(args, peer)->headers[parity_of(epoch)][args.rank], other_parity);
}

// What every launch does: advance the epoch, and trade a header with each peer.
//
// The epoch lives on the device, so a graph replays without the host. Each block adds its share to
// the clock as it ends, and the shares carry into the epoch only with the last one. So every thread
// can read it with a plain load, and no barrier.
//
// The epoch's parity picks one of two buffers. No block ends before it has every peer's header, and
// a peer sends that only after its previous launch is complete. So when launch k + 2 starts, nobody
// still uses the buffer of launch k.
//
// A call that is skipped advances the epoch too (skip.cu). If only some ranks skip it, their next
// headers match nobody's, whether that launch is eager or was captured long before.
//
// A header also publishes what earlier kernels stored. In a GPU's memory their completion sees to
// that, and in host memory the header is released and acquired.
//
// A failed thread sends nothing and waits for nothing, but still joins its block's barriers. A
// launch that starts out failed touches no workspace, since its communicator may have been
// destroyed.
#pragma once

#include "csrc/kernels/failure.cuh"

constexpr uint32_t kNoRank = ALLSUM_MAX_RANKS;

struct Launch {
  uint32_t watched;          // the peer whose header and flag this thread deals with, or kNoRank
  uint64_t *header_to_send;  // for even epochs; NULL but in the first block
  uint64_t *header_to_watch;
  uint32_t share;  // of the clock; 0 but in a block's first thread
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

ALLSUM_DEVICE bool leads_block() { return (threadIdx.x | threadIdx.y) == 0; }
ALLSUM_DEVICE bool leads_grid() {
  return (threadIdx.x | threadIdx.y | blockIdx.x | blockIdx.y) == 0;
}
ALLSUM_DEVICE bool watches_peer(const Launch &launch) { return launch.watched != kNoRank; }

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

// The tile as the exchange sees it.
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

// Waits for the stream's earlier kernels, and asks for the epoch, along with any loads that follow.
template <class K>
ALLSUM_DEVICE Launch begin_launch(const Args &args) {
  uint32_t peer = min(threadIdx.x, args.ranks - 1);
  bool watches = threadIdx.y == 0 && threadIdx.x == peer && peer != args.rank;
  uint64_t *theirs = &control_of(args, peer)->headers[0][args.rank];
  Launch launch = {};
  launch.watched = watches ? peer : kNoRank;
  launch.fences_headers = takes<K>(args, ALLSUM_DO_FENCE_HEADERS);
  launch.header_to_send = ahead<K>(watches && block_index() == 0 ? theirs : nullptr);
  launch.header_to_watch = ahead<K>(&args.control->headers[0][peer]);
  uint32_t share = block_index() == 0 ? ALLSUM_GRID_BLOCKS + 1 - gridDim.x * gridDim.y : 1;
  launch.share = hold(leads_block() ? share : 0);
  bool counts = leads_grid();
  pdl_wait();
  if (counts) launch.started = increment_relaxed_gpu(&args.local->started, kLastEpoch);
  launch.epoch = load_weak(&args.local->clock) / ALLSUM_GRID_BLOCKS;
  uint64_t health = load_weak(reinterpret_cast<const uint64_t *>(&args.local->failure));
  launch.failed =
      static_cast<uint32_t>(health) | (static_cast<uint32_t>(health >> 32) ^ args.generation);
  launch.lacks_header = watches && !launch.failed;
  return launch;
}

ALLSUM_DEVICE void send_header(const Args &args, const Launch &launch) {
  if (launch.header_to_send && !launch.failed) {
    uint64_t *to = for_this_epoch(launch, launch.header_to_send);
    if (launch.fences_headers) store_release_sys(to, own_header(args, launch));
    if (!launch.fences_headers) store_relaxed_sys(to, own_header(args, launch));
  }
}

// Call once the first stores are on their way: what it does can wait, but they cannot.
ALLSUM_DEVICE void use_spare_time(const Args &args, Launch &launch) {
  if (args.steps & ALLSUM_DO_EARLY_TRIGGER) pdl_trigger();
  // More launches have begun than have ended. A peer may take this one's data for the other's, so
  // the report cannot wait.
  if (leads_grid() && !launch.failed && launch.started != launch.epoch) {
    fail(args, launch, ALLSUM_ERROR_OVERLAP);
    report_failure(args);
  }
}

// Call beside a poll, so that the header costs no round trip of its own.
ALLSUM_DEVICE void peek_header(const Args &args, Launch &launch) {
  uint64_t header = own_header(args, launch);
  const uint64_t *from = for_this_epoch(launch, launch.header_to_watch);
  if (launch.lacks_header) {
    header = launch.fences_headers ? load_acquire_sys(from) : load_relaxed_sys(from);
  }
  launch.lacks_header = header != own_header(args, launch);
}

// Returns once every peer has started this same call, and fails the block as one if any thread has.
ALLSUM_DEVICE void await_headers(const Args &args, Launch &launch) {
  if (launch.lacks_header && !launch.failed) {
    Wait wait = {};
    while (load_acquire_sys(for_this_epoch(launch, launch.header_to_watch)) !=
               own_header(args, launch) &&
           keep_waiting(args, launch, wait, launch.watched)) {
    }
  }
  launch.lacks_header = false;
  launch.failed = sync_block_or(launch.failed);
}

// Leaves `failed` the same in the whole block.
ALLSUM_DEVICE void end_launch(const Args &args, Launch &launch) {
  await_headers(args, launch);
  if (launch.share) add_relaxed_gpu(&args.local->clock, launch.share);
}

// After end_launch, in a block that has failed. The thread that sent a header takes it back, or a
// peer that starts late would finish the call with whatever this launch had sent.
ALLSUM_DEVICE void announce_failure(const Args &args, uint32_t epoch) {
  if (leads_block()) report_failure(args);
  uint32_t peer = threadIdx.x;
  if (block_index() != 0 || threadIdx.y != 0 || peer >= args.ranks || is_outdated(args)) return;
  uint64_t other_parity = static_cast<uint64_t>(epoch ^ 1) << 32;
  store_relaxed_sys(&control_of(args, peer)->headers[parity_of(epoch)][args.rank], other_parity);
}

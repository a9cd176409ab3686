// What every launch does, whatever it exchanges: advance the epoch, and trade a header with each peer.
//
// The epoch lives on the device, so a graph replays without the host. Its parity picks one of two
// buffers. No block ends before it has every peer's header, and a peer sends that only after its
// previous launch is complete. So when launch k + 2 starts, nobody still uses the buffer of launch k.
//
// A thread that has failed sends nothing and waits for nothing, but still joins its block's barriers.
#pragma once

#include "csrc/kernels/failure.cuh"

constexpr uint32_t kNoRank = ALLSUM_MAX_RANKS;

struct Launch {
  uint32_t epoch;
  uint32_t failed;
  uint32_t watched;  // the peer whose header and flag this thread deals with, or kNoRank
  uint64_t header;   // the last one seen from it
};

struct Wait {
  uint32_t polls;
  uint32_t since_ms;
};

ALLSUM_DEVICE uint32_t thread_in_block() { return threadIdx.y * blockDim.x + threadIdx.x; }
ALLSUM_DEVICE bool leads_block() { return (threadIdx.x | threadIdx.y) == 0; }
ALLSUM_DEVICE bool watches_peer(const Launch &launch) { return launch.watched != kNoRank; }

ALLSUM_DEVICE uint64_t own_header(const Args &args, const Launch &launch) {
  return static_cast<uint64_t>(launch.epoch) << 32 | args.digest;
}

ALLSUM_DEVICE uint64_t *header_slot(allsum_control *control, const Launch &launch, uint32_t sender) {
  return &control->headers[0][0] + (parity_of(launch.epoch) * ALLSUM_MAX_RANKS + sender);
}

ALLSUM_DEVICE uint32_t buffer_offset(const Args &args, const Launch &launch) {
  return args.buffer_offset + parity_of(launch.epoch) * args.buffer_bytes;
}

// The tile as the exchange sees it.
ALLSUM_DEVICE Tile unless_failed(const Launch &launch, Tile tile) {
  return {tile.row, tile.column, tile.wire, launch.failed ? 0 : tile.room};
}

// Call after each poll that failed. False once the launch has.
ALLSUM_DEVICE bool keep_waiting(const Args &args, Launch &launch, Wait &wait, uint32_t awaited) {
  if (__builtin_expect(!spin(wait.polls), 1)) return true;
  launch.failed = find_failure(args, launch.epoch, wait.since_ms, awaited);
  if (launch.failed) mark_failed(args, launch.failed);
  return !launch.failed;
}

// Asks for the epoch. Loads issued before open_launch travel together with the request.
ALLSUM_DEVICE Launch begin_launch(const Args &args) {
  uint32_t thread = thread_in_block();
  uint32_t *epoch = &args.control->epochs[block_index()];
  Launch launch = {};
  launch.watched = thread < args.ranks && thread != args.rank ? thread : kNoRank;
  pdl_wait();
  if (leads_block()) {
    launch.epoch = increment_relaxed_gpu(epoch);
    launch.failed = load_relaxed_sys(&args.control->failure);
  }
  if (args.steps & ALLSUM_DO_EARLY_TRIGGER) pdl_trigger();
  return launch;
}

struct alignas(8) SharedEpoch {
  uint32_t epoch;
  uint32_t failed;
};

// Shares the epoch with the block, and sends the header.
ALLSUM_DEVICE void open_launch(const Args &args, Launch &launch) {
  allsum_control *peer = control_of(args, launch.watched % ALLSUM_MAX_RANKS);
  SharedEpoch &shared = shared_memory<SharedEpoch>();
  if (leads_block()) {
    // An odd epoch on a sound communicator belongs to a launch that is still running.
    if (launch.epoch % 2 && !launch.failed) {
      launch.failed = failure_of(ALLSUM_ERROR_OVERLAP, args.rank);
      mark_failed(args, launch.failed);
    }
    shared = {launch.epoch, launch.failed};
  }
  sync_block();
  launch.epoch = shared.epoch;
  launch.failed = shared.failed;
  launch.header = ~own_header(args, launch);
  if (block_index() == 0 && watches_peer(launch) && !launch.failed) {
    store_relaxed_sys(header_slot(peer, launch, args.rank), own_header(args, launch));
  }
}

// The last block advances the words of the blocks that this grid lacks, so all stay equal. Call it
// once, when there is time to spare.
ALLSUM_DEVICE void advance_idle_epochs(const Args &args, const Launch &launch) {
  uint32_t blocks = gridDim.x * gridDim.y;
  if (block_index() + 1 != blocks || launch.failed) return;
  ALLSUM_UNROLL_BY(1)
  for (uint32_t word = blocks + thread_in_block(); word < args.epoch_words; word += blockDim.x * blockDim.y) {
    store_relaxed_sys(&args.control->epochs[word], launch.epoch + 2);
  }
}

// Call beside a poll, so that the header costs no round trip of its own.
ALLSUM_DEVICE void peek_header(const Args &args, Launch &launch) {
  if (watches_peer(launch)) launch.header = load_relaxed_sys(header_slot(args.control, launch, launch.watched));
}

// Returns once every peer has started this same call, and fails the block as one if any thread has.
ALLSUM_DEVICE void await_headers(const Args &args, Launch &launch) {
  if (watches_peer(launch) && !launch.failed && launch.header != own_header(args, launch)) {
    Wait wait = {};
    do {
      launch.header = load_acquire_sys(header_slot(args.control, launch, launch.watched));
    } while (launch.header != own_header(args, launch) && keep_waiting(args, launch, wait, launch.watched));
  }
  launch.failed = sync_block_or(launch.failed);
}

ALLSUM_DEVICE void close_launch(const Args &args, Launch &launch, int depth) {
  await_headers(args, launch);
  if (launch.failed) {
    end_in_failure(args, depth);
  } else if (leads_block()) {
    store_relaxed_sys(&args.control->epochs[block_index()], launch.epoch + 2);
  }
}

// What every launch does, whatever it exchanges: advance the epoch, and trade a header with each peer.
//
// The epoch lives on the device, so a graph replays without the host. Its parity picks one of two
// buffers. No block ends before it has every peer's header, and a peer sends that only after its
// previous launch is complete. So when launch k + 2 starts, nobody still uses the buffer of launch k.
//
// A thread that has failed sends nothing and waits for nothing, but still joins its block's barriers.
#pragma once

#include "csrc/kernels/failure.cuh"

struct Launch {
  uint32_t epoch;
  uint32_t failed;
  uint64_t header;  // the last one seen from the peer that this thread watches
};

struct Wait {
  uint32_t polls;
  uint32_t since_ms;
};

ALLSUM_DEVICE bool leads_block() { return threadIdx.x == 0 && threadIdx.y == 0; }

// Thread r of each block deals with peer r's header and flag.
ALLSUM_DEVICE bool watches_peer(const Args &args) {
  return threadIdx.y == 0 && threadIdx.x < args.ranks && threadIdx.x != args.rank;
}

ALLSUM_DEVICE uint64_t own_header(const Args &args, const Launch &launch) {
  return static_cast<uint64_t>(launch.epoch) << 32 | args.digest;
}

ALLSUM_DEVICE uint64_t *watched_header(const Args &args, const Launch &launch) {
  return &args.control->headers[parity_of(launch.epoch)][threadIdx.x];
}

ALLSUM_DEVICE uint32_t buffer_offset(const Args &args, const Launch &launch) {
  return args.buffer_offset + parity_of(launch.epoch) * args.buffer_bytes;
}

// The tile as the exchange sees it.
ALLSUM_DEVICE Tile unless_failed(const Launch &launch, Tile tile) {
  return {tile.row, tile.column, launch.failed ? 0 : tile.room};
}

// Call after each poll that failed. False once the launch has.
ALLSUM_DEVICE bool keep_waiting(const Args &args, Launch &launch, Wait &wait, uint32_t awaited) {
  if (!spin(wait.polls)) return true;
  wait.since_ms = check_wait(args, launch.epoch, wait.since_ms, awaited);
  launch.failed = wait.since_ms == kGiveUp;
  return !launch.failed;
}

// Asks for the epoch. Loads issued before open_launch travel together with the request.
ALLSUM_DEVICE Launch begin_launch(const Args &args) {
  pdl_wait();
  if (args.steps & ALLSUM_DO_EARLY_TRIGGER) pdl_trigger();
  Launch launch = {};
  if (leads_block()) {
    launch.epoch = add_relaxed_gpu(&args.control->epochs[block_index()], 1);
    launch.failed = load_relaxed_sys(&args.control->failed);
  }
  return launch;
}

struct alignas(8) SharedEpoch {
  uint32_t epoch;
  uint32_t failed;
};

// Shares the epoch with the block, and sends the header.
ALLSUM_DEVICE void open_launch(const Args &args, Launch &launch) {
  SharedEpoch &shared = shared_memory<SharedEpoch>();
  if (leads_block()) shared = {launch.epoch, launch.failed};
  sync_block();
  launch.epoch = shared.epoch;
  launch.failed = shared.failed | shared.epoch % 2;
  launch.header = ~own_header(args, launch);
  if (block_index() == 0 && watches_peer(args) && !launch.failed) {
    store_relaxed_sys(&control_of(args, threadIdx.x)->headers[parity_of(launch.epoch)][args.rank],
                      own_header(args, launch));
  }
}

// Call beside a poll, so that the header costs no round trip of its own.
ALLSUM_DEVICE void peek_header(const Args &args, Launch &launch) {
  if (watches_peer(args)) launch.header = load_relaxed_sys(watched_header(args, launch));
}

// Returns once every peer has started this same call, and fails the block as one if any thread has.
ALLSUM_DEVICE void await_headers(const Args &args, Launch &launch) {
  if (watches_peer(args) && !launch.failed && launch.header != own_header(args, launch)) {
    Wait wait = {};
    do {
      launch.header = load_acquire_sys(watched_header(args, launch));
    } while (launch.header != own_header(args, launch) &&
             keep_waiting(args, launch, wait, threadIdx.x));
  }
  launch.failed = sync_block_or(launch.failed);
}

// The last block also advances the words of the blocks that this grid lacks, so all stay equal.
ALLSUM_DEVICE void advance_epoch(const Args &args, const Launch &launch) {
  uint32_t block = block_index();
  uint32_t end = block + 1 == gridDim.x * gridDim.y ? args.epoch_words : block + 1;
  ALLSUM_UNROLL_BY(1)
  for (uint32_t word = block + threadIdx.y * blockDim.x + threadIdx.x; word < end;
       word += blockDim.x * blockDim.y) {
    store_relaxed_sys(&args.control->epochs[word], launch.epoch + 2);
  }
}

ALLSUM_DEVICE void close_launch(const Args &args, Launch &launch, int depth) {
  await_headers(args, launch);
  if (!launch.failed) {
    advance_epoch(args, launch);
    return;
  }
  // An odd epoch on a sound communicator belongs to a launch that is still running.
  if (leads_block() && launch.epoch % 2 && !shared_memory<SharedEpoch>().failed) {
    report_failure(args, ALLSUM_ERROR_OVERLAP, args.rank);
  }
  poison(args, args.output, depth);
  poison(args, args.norm.residual_out, depth);
}

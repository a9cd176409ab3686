// The slow path of every wait: deciding to give up, and recording why.
#pragma once

#include "csrc/kernels/core/tile.cuh"

ALLSUM_DEVICE allsum_control *control_of(const Args &args, uint32_t rank) {
  return reinterpret_cast<allsum_control *>(args.workspaces[rank]);
}

constexpr uint32_t kLastEpoch = UINT32_MAX / ALLSUM_GRID_BLOCKS;

// A skipped call keeps the epoch's two low bits. Bit 0 is the parity, and bit 1 tells a launch's
// header from the one that it overwrites.
constexpr uint32_t kEpochsPerSkip = 4;

ALLSUM_DEVICE uint32_t parity_of(uint32_t epoch) { return epoch % 2; }

ALLSUM_DEVICE uint32_t failure_of(uint32_t status, uint32_t culprit) {
  return culprit << 8 | status;
}

// Returns 0, or why a wait must end. `since` starts as 0. Inline and rolled up, as a call would
// push the waiting packets out of their registers.
ALLSUM_DEVICE uint32_t find_failure(const Args &args, uint32_t epoch, uint32_t &since,
                                    uint32_t awaited) {
  // Read before the headers: a rank that finished this launch and then left has sent its own.
  uint32_t alarm = load_acquire_sys(&args.record->alarm);
  ALLSUM_UNROLL_BY(1)
  for (uint32_t rank = 0; rank < args.ranks; rank++) {
    if (rank == args.rank) continue;
    uint64_t header = load_relaxed_sys(&args.control->headers[parity_of(epoch)][rank]);
    uint32_t lead = (static_cast<uint32_t>(header >> 32) - epoch) & kLastEpoch;
    if (lead % kEpochsPerSkip != 0) {
      if (alarm >> rank & 1) return failure_of(ALLSUM_ERROR_RANK_LOST, rank);
      awaited = rank;
    } else if (lead != 0) {
      return failure_of(ALLSUM_OUT_OF_STEP, lead < kLastEpoch / 2 ? rank : args.rank);
    } else if (static_cast<uint32_t>(header) != args.digest) {
      return failure_of(ALLSUM_ERROR_MISMATCH, rank);
    }
  }
  uint32_t known = load_relaxed_sys(&args.local->failure);
  if (!known) known = load_relaxed_sys(&args.control->failure);
  if (known) return known;
  if (alarm & ALLSUM_ALARM_ABORT) return failure_of(ALLSUM_ERROR_ABORTED, awaited);
  uint32_t now = static_cast<uint32_t>(clock_ns() / ALLSUM_TICK_NS);
  if (since == 0) since = now;
  return now - since > args.timeout_ticks ? failure_of(ALLSUM_ERROR_TIMEOUT, awaited) : 0;
}

// Stops this rank's other waits, and its later launches.
ALLSUM_DEVICE void mark_failed(const Args &args, uint32_t failure) {
  store_relaxed_sys(&args.local->failure, failure);
}

// Whether the launch is from a graph whose communicator has been destroyed.
ALLSUM_DEVICE bool is_outdated(const Args &args) {
  return load_relaxed_sys(&args.local->generation) != args.generation;
}

// The first thread to call this tells the host, and then stops the peers.
ALLSUM_COLD void report_failure(const Args &args) {
  if (is_outdated(args)) {
    // The record and the peers are gone, and the local words are another communicator's.
    mark_failed(args, ALLSUM_OUTDATED_GRAPH);
    store_relaxed_sys(args.saw_outdated_launch, 1U);
    return;
  }
  uint32_t failure = load_acquire_sys(&args.local->failure);
  if (!failure) return;  // it lies with another block of the cluster
  if (increment_relaxed_gpu(&args.local->reporters, UINT32_MAX) != 0) return;
  allsum_status_record *record = args.record;
  store_relaxed_sys(&record->culprit, failure >> 8);
  store_relaxed_sys(&record->call.number, args.call.number);
  store_relaxed_sys(&record->call.tokens, args.call.tokens);
  store_relaxed_sys(&record->call.hidden, args.call.hidden);
  store_relaxed_sys(&record->call.options, args.call.options);
  store_release_sys(&record->status, failure & 0xFF);  // the host reads the rest after it
  ALLSUM_UNROLL_BY(1)
  for (uint32_t rank = 0; rank < args.ranks; rank++) {
    // Released, so that the host of a rank that it stops finds the cause in this rank's record.
    if (rank == args.rank) continue;
    store_release_sys(&control_of(args, rank)->failure,
                      failure_of(ALLSUM_STOPPED_BY_PEER, args.rank));
  }
}

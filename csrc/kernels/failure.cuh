// The slow side of every wait: deciding to give up, saying why, and leaving no plausible sum behind.
#pragma once

#include "csrc/kernels/tensor.cuh"

constexpr uint32_t kNanWord = 0xFFFFFFFF;  // in every float type

ALLSUM_DEVICE allsum_control *control_of(const Args &args, uint32_t rank) {
  return reinterpret_cast<allsum_control *>(args.workspaces[rank]);
}

ALLSUM_DEVICE uint32_t parity_of(uint32_t epoch) { return epoch / 2 % 2; }

// The first thread to fail writes the record, and then stops every rank's launches, its own too.
ALLSUM_COLD void report_failure(const Args &args, uint32_t status, uint32_t culprit) {
  if (add_relaxed_gpu(&args.control->reporters, 1) != 0) return;
  allsum_record *record = args.record;
  store_relaxed_sys(&record->culprit, culprit);
  store_relaxed_sys(&record->call.number, args.call.number);
  store_relaxed_sys(&record->call.tokens, args.call.tokens);
  store_relaxed_sys(&record->call.hidden, args.call.hidden);
  store_relaxed_sys(&record->call.options, args.call.options);
  store_release_sys(&record->status, status);  // the host reads the rest after it
  ALLSUM_UNROLL_BY(1)
  for (uint32_t rank = 0; rank < args.ranks; rank++) {
    store_release_sys(&control_of(args, rank)->failed, 1U);  // whoever stops can read the record
  }
}

constexpr uint32_t kGiveUp = 0;

// Returns kGiveUp, or the time at which the wait was first checked, to pass back as `since_ms`.
ALLSUM_COLD uint32_t check_wait(const Args &args, uint32_t epoch, uint32_t since_ms,
                                uint32_t awaited) {
  uint32_t status = ALLSUM_OK;
  uint32_t culprit = awaited;
  // Read before the headers: a rank that finished this launch and then left has sent its own.
  uint32_t alarm = load_acquire_sys(&args.record->alarm);
  ALLSUM_UNROLL_BY(1)
  for (uint32_t rank = 0; rank < args.ranks && status == ALLSUM_OK; rank++) {
    if (rank == args.rank) continue;
    uint64_t header = load_relaxed_sys(&args.control->headers[parity_of(epoch)][rank]);
    if (header >> 32 != epoch) {
      culprit = rank;
      if (alarm >> rank & 1) status = ALLSUM_ERROR_RANK_LOST;
    } else if (static_cast<uint32_t>(header) != args.digest) {
      culprit = rank;
      status = ALLSUM_ERROR_MISMATCH;
    }
  }
  uint32_t now_ms = static_cast<uint32_t>(clock_ns() / 1000000);
  if (since_ms == 0) since_ms = now_ms | 1;
  if (status == ALLSUM_OK) {
    if (load_acquire_sys(&args.control->failed)) {
      status = ALLSUM_STOPPED_BY_PEER;
    } else if (alarm & ALLSUM_ALARM_ABORT) {
      status = ALLSUM_ERROR_ABORTED;
    } else if (now_ms + 1 - since_ms > args.timeout_ms + 1) {
      status = ALLSUM_ERROR_TIMEOUT;
    } else {
      return since_ms;
    }
  }
  report_failure(args, status, culprit);
  return kGiveUp;
}

ALLSUM_COLD void poison(const Args &args, const allsum_tensor &tensor, int depth) {
  if (!tensor.data) return;
  Tile tile = first_tile(args, depth);
  do {
    ALLSUM_UNROLL_BY(1)
    for (int p = 0; p < depth && has_packet(tile, p); p++) {
      store_pieces(tensor, position_of(args, tile, p), bytes_from(args, tile, p),
                   {{kNanWord, kNanWord, kNanWord, kNanWord}});
    }
  } while (advance(args, tile));
}

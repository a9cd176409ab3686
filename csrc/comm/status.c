// Turns the ranks' status records into one status that names the cause.
#include <string.h>

#include "csrc/comm/signature.h"
#include "csrc/ipc/error.h"

static const allsum_record *record_of(const allsum_comm *comm, int rank) {
  return allsum_board_record(&comm->board, rank);
}

// Once this is not ALLSUM_OK, the rest of the record is complete and final.
static uint32_t status_of(const allsum_comm *comm, int rank) {
  return __atomic_load_n(&record_of(comm, rank)->status, __ATOMIC_ACQUIRE);
}

// A rank whose kernel saw a cause for itself, this one if possible; -1 if none did.
static int find_witness(const allsum_comm *comm) {
  for (int i = 0, rank = comm->rank; i < comm->terms.ranks; i++) {
    uint32_t status = status_of(comm, rank);
    if (status != ALLSUM_OK && status != ALLSUM_STOPPED_BY_PEER) return rank;
    rank = rank + 1 == comm->terms.ranks ? 0 : rank + 1;
  }
  return -1;
}

// A rank that died in mid-call has sent its header, so its kernel's witness cannot name it. One
// that is gone with a clean record is the cause; the others recorded the failure before they left.
static int find_dead(const allsum_comm *comm) {
  for (int rank = 0; rank < comm->terms.ranks; rank++) {
    bool left_in_order =
        __atomic_load_n(&record_of(comm, rank)->alarm, __ATOMIC_ACQUIRE) & ALLSUM_ALARM_ABORT;
    if (!left_in_order && status_of(comm, rank) == ALLSUM_OK &&
        !allsum_board_is_present(&comm->board, rank)) {
      return rank;
    }
  }
  return -1;
}

static void explain_mismatch(const allsum_comm *comm, int witness, int other) {
  allsum_description seen = allsum_describe(&record_of(comm, witness)->call);
  if (status_of(comm, other) == ALLSUM_OK) {
    allsum_set_error(
        "ranks disagree: rank %d made %s, and rank %d a call with another number, "
        "count, dtype, operation or algorithm",
        witness, seen.text, other);
    return;
  }
  allsum_description theirs = allsum_describe(&record_of(comm, other)->call);
  allsum_set_error("ranks disagree: rank %d made %s, and rank %d %s%s", witness, seen.text, other,
                   theirs.text,
                   strcmp(seen.text, theirs.text) != 0
                       ? ""
                       : ", with other weights, eps, weight_offset, formats or zero-copy buffers");
}

static allsum_status explain(const allsum_comm *comm, int witness, int *culprit) {
  const allsum_record *record = record_of(comm, witness);
  allsum_status status = (allsum_status)record->status;
  allsum_description call = allsum_describe(&record->call);
  *culprit = record->culprit < (uint32_t)comm->terms.ranks ? (int)record->culprit : -1;
  if (status == ALLSUM_ERROR_MISMATCH && *culprit >= 0) {
    explain_mismatch(comm, witness, *culprit);
    return status;
  }
  if (record->status == ALLSUM_OUT_OF_STEP) {
    return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH,
                       "ranks disagree in %s of rank %d: rank %d has skipped a call, which was "
                       "refused or empty there but not on every rank",
                       call.text, witness, *culprit);
  }
  if (record->status == ALLSUM_NODES_OUT_OF_STEP) {
    *culprit = -1;
    return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH,
                       "the nodes disagree in %s: one has skipped a call, which was refused or "
                       "empty there but not on every node",
                       call.text);
  }
  if (record->status == ALLSUM_OTHER_NODE_FAILED) {
    *culprit = -1;
    return ALLSUM_FAIL(ALLSUM_ERROR_RANK_LOST, "another node failed in %s; its status says why",
                       call.text);
  }
  if (status == ALLSUM_ERROR_OVERLAP) {
    return ALLSUM_FAIL(status,
                       "rank %d ran %s while another launch of the communicator was running; "
                       "order the graphs, or give each its own communicator",
                       witness, call.text);
  }
  if (status == ALLSUM_ERROR_INDEX) {
    return ALLSUM_FAIL(
        status,
        "rank %d met an index in moe->indices that is neither -1 nor below moe->rows, in %s",
        witness, call.text);
  }
  if (status == ALLSUM_ERROR_ABORTED) {
    int aborter = allsum_board_aborted_by(&comm->board);
    *culprit = aborter >= 0 ? aborter : witness;
    return ALLSUM_FAIL(status, "rank %d %s the communicator during %s", *culprit,
                       aborter >= 0 ? "aborted" : "destroyed", call.text);
  }
  if (status == ALLSUM_ERROR_TIMEOUT) {
    int dead = find_dead(comm);
    if (dead < 0 && *culprit < 0) {
      return ALLSUM_FAIL(status, "rank %d timed out in %s, which every rank had started", witness,
                         call.text);
    }
    if (dead < 0) {
      return ALLSUM_FAIL(status, "rank %d timed out waiting for rank %d in %s", witness, *culprit,
                         call.text);
    }
    *culprit = dead;
  }
  return ALLSUM_FAIL(ALLSUM_ERROR_RANK_LOST, "rank %d died or left before it finished %s", *culprit,
                     call.text);
}

allsum_status allsum_comm_check(const allsum_comm *comm, allsum_failure *failure) {
  int witness = find_witness(comm);
  int culprit = allsum_board_aborted_by(&comm->board);
  allsum_status status = ALLSUM_OK;
  if (witness >= 0) {
    status = explain(comm, witness, &culprit);
  } else if (culprit >= 0) {
    status = ALLSUM_FAIL(ALLSUM_ERROR_ABORTED, "rank %d aborted the communicator", culprit);
  }
  if (failure) {
    int stopped = status_of(comm, comm->rank) != ALLSUM_OK ? comm->rank : witness;
    failure->rank = culprit;
    failure->call = stopped >= 0 && status != ALLSUM_OK ? record_of(comm, stopped)->call.number : 0;
  }
  return status;
}

allsum_status allsum_comm_status(allsum_comm *comm, allsum_failure *failure) {
  if (!comm) return ALLSUM_REFUSE("comm is NULL");
  if (failure) ALLSUM_TRY(ALLSUM_CHECK_STRUCT(failure, ALLSUM_FAILURE_INIT));
  // A kernel that waits for one of these then gives up at once, not at the timeout.
  for (int rank = 0; rank < comm->terms.ranks; rank++) {
    if (!allsum_board_is_present(&comm->board, rank)) {
      allsum_board_raise_alarm(&comm->board, comm->rank, 1U << rank);
    }
  }
  return allsum_comm_check(comm, failure);
}

allsum_status allsum_comm_abort(allsum_comm *comm) {
  if (!comm) return ALLSUM_REFUSE("comm is NULL");
  allsum_board_abort(&comm->board);
  return ALLSUM_OK;
}

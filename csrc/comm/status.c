// Turns the ranks' status records into one status that names the cause.
#include <string.h>

#include "csrc/base/public_structs.h"
#include "csrc/comm/registry.h"
#include "csrc/plan/signature.h"

const allsum_host_failure allsum_outdated_replay = {
    ALLSUM_ERROR_MISMATCH,
    "replayed a graph whose communicator has been destroyed, which gave NaN; capture it again"};

static const allsum_status_record *record_of(const allsum_communicator *comm, int rank) {
  return allsum_segment_record(&comm->segment, rank);
}

// Once this is not ALLSUM_OK, the rest of the record is complete and final.
static uint32_t status_of(const allsum_communicator *comm, int rank) {
  return __atomic_load_n(&record_of(comm, rank)->status, __ATOMIC_ACQUIRE);
}

// A rank whose kernel saw a cause for itself, this one if possible; -1 if none did. Finding a rank
// gone counts least, since that rank may have left because of a failure.
static int find_reporter(const allsum_communicator *comm) {
  int reporter = -1;
  for (int i = 0, rank = comm->rank; i < comm->params.ranks; i++) {
    uint32_t status = status_of(comm, rank);
    if (status != ALLSUM_OK && status != ALLSUM_STOPPED_BY_PEER) {
      if (status != ALLSUM_ERROR_RANK_LOST) return rank;
      if (reporter < 0) reporter = rank;
    }
    rank = rank + 1 == comm->params.ranks ? 0 : rank + 1;
  }
  return reporter;
}

// A rank that died in mid-call has sent its header, so the peers' kernels cannot name it. One
// that is gone with a clean record is the cause; the others recorded the failure before they left.
static int find_dead(const allsum_communicator *comm) {
  for (int rank = 0; rank < comm->params.ranks; rank++) {
    bool left_in_order =
        __atomic_load_n(&record_of(comm, rank)->alarm, __ATOMIC_ACQUIRE) & ALLSUM_ALARM_ABORT;
    if (!left_in_order && status_of(comm, rank) == ALLSUM_OK &&
        !allsum_segment_is_present(&comm->segment, rank)) {
      return rank;
    }
  }
  return -1;
}

static void explain_mismatch(const allsum_communicator *comm, int reporter, int other) {
  allsum_description seen = allsum_describe_call(&record_of(comm, reporter)->call);
  if (status_of(comm, other) == ALLSUM_OK) {
    allsum_set_error(
        "ranks disagree: rank %d made %s, and rank %d a call with another "
        "count, dtype, operation or algorithm",
        reporter, seen.text, other);
    return;
  }
  allsum_description theirs = allsum_describe_call(&record_of(comm, other)->call);
  allsum_set_error("ranks disagree: rank %d made %s, and rank %d %s%s", reporter, seen.text, other,
                   theirs.text,
                   strcmp(seen.text, theirs.text) != 0
                       ? ""
                       : ", with other weights, eps, weight_offset, formats or zero-copy buffers");
}

// A rank's count of calls says where it is only while neither rank has captured any.
static bool has_enqueued(const allsum_communicator *comm, int rank, int reporter) {
  uint64_t own = __atomic_load_n(&record_of(comm, reporter)->enqueued, __ATOMIC_RELAXED);
  uint64_t theirs = __atomic_load_n(&record_of(comm, rank)->enqueued, __ATOMIC_RELAXED);
  return own && theirs >= record_of(comm, reporter)->call.number;
}

static void explain_timeout(const allsum_communicator *comm, int reporter, int late) {
  static const char no_room[] =
      "found no room on the GPU beside kernels that wait; lower ALLSUM_MAX_BLOCKS";
  allsum_description call = allsum_describe_call(&record_of(comm, reporter)->call);
  if (late < 0) {
    allsum_set_error("rank %d timed out in %s, which every rank had started; some of its blocks %s",
                     reporter, call.text, no_room);
    return;
  }
  allsum_set_error("rank %d timed out waiting for rank %d in %s", reporter, late, call.text);
  if (!has_enqueued(comm, late, reporter)) return;
  allsum_set_error(
      "%s. That rank had enqueued the call, so its kernel or one before it was stuck, or %s",
      allsum_last_error(), no_room);
}

static allsum_status explain(const allsum_communicator *comm, int reporter, int *culprit) {
  const allsum_status_record *record = record_of(comm, reporter);
  allsum_status status = (allsum_status)record->status;
  allsum_description call = allsum_describe_call(&record->call);
  *culprit = record->culprit < (uint32_t)comm->params.ranks ? (int)record->culprit : -1;
  if (status == ALLSUM_ERROR_MISMATCH && *culprit >= 0) {
    explain_mismatch(comm, reporter, *culprit);
    return status;
  }
  if (record->status == ALLSUM_OUT_OF_STEP) {
    return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH,
                       "ranks disagree in %s of rank %d: rank %d has skipped a call, which was "
                       "refused or empty there but not on every rank",
                       call.text, reporter, *culprit);
  }
  if (record->status == ALLSUM_OUTDATED_GRAPH) {
    *culprit = reporter;
    return ALLSUM_FAIL(allsum_outdated_replay.status, "rank %d %s", reporter,
                       allsum_outdated_replay.text);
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
                       "order the graphs, or leave that to allsum",
                       reporter, call.text);
  }
  if (status == ALLSUM_ERROR_INDEX) {
    return ALLSUM_FAIL(
        status,
        "rank %d met an index in moe->indices that is neither -1 nor below moe->rows, in %s",
        reporter, call.text);
  }
  if (status == ALLSUM_ERROR_ABORTED) {
    int aborter = allsum_segment_aborted_by(&comm->segment);
    *culprit = aborter >= 0 ? aborter : reporter;
    return ALLSUM_FAIL(status, "rank %d %s the communicator during %s", *culprit,
                       aborter >= 0 ? "aborted" : "destroyed", call.text);
  }
  if (status == ALLSUM_ERROR_TIMEOUT) {
    int dead = find_dead(comm);
    if (dead < 0) {
      explain_timeout(comm, reporter, *culprit);
      return status;
    }
    *culprit = dead;
  }
  return ALLSUM_FAIL(ALLSUM_ERROR_RANK_LOST, "rank %d died or left before it finished %s", *culprit,
                     call.text);
}

allsum_status allsum_comm_check(allsum_communicator *comm, allsum_failure *failure) {
  int reporter = find_reporter(comm);
  int culprit = allsum_segment_aborted_by(&comm->segment);
  const allsum_host_failure *own = comm->host_failure;
  allsum_status status = ALLSUM_OK;
  if (own) {
    culprit = comm->rank;
    status = ALLSUM_FAIL(own->status, "rank %d %s", culprit, own->text);
  } else if (reporter >= 0) {
    status = explain(comm, reporter, &culprit);
  } else if (culprit >= 0) {
    status = ALLSUM_FAIL(ALLSUM_ERROR_ABORTED, "rank %d aborted the communicator", culprit);
  }
  if (status != ALLSUM_OK) comm->has_reported_failure = true;
  if (failure) {
    int stopped = status_of(comm, comm->rank) != ALLSUM_OK ? comm->rank : reporter;
    failure->rank = culprit;
    failure->call = stopped >= 0 && status != ALLSUM_OK ? record_of(comm, stopped)->call.number : 0;
  }
  return status;
}

void allsum_comm_fail(allsum_communicator *comm, const allsum_host_failure *failure) {
  const allsum_host_failure *none = NULL;
  atomic_compare_exchange_strong(&comm->host_failure, &none, failure);
  allsum_segment_abort(&comm->segment);
}

allsum_status allsum_comm_status(allsum_comm *handle, allsum_failure *failure) {
  if (failure) ALLSUM_TRY(ALLSUM_CHECK_STRUCT(failure, "failure"));
  allsum_failure found = ALLSUM_FAILURE_INIT;
  allsum_communicator *comm = NULL;
  allsum_status status = allsum_acquire(handle, ALLSUM_CLOSING, &comm);
  if (status == ALLSUM_OK) {
    allsum_find_outdated_replays();
    status = allsum_comm_check(comm, &found);
    allsum_release(comm);
  }
  if (failure) allsum_copy_struct(failure, &found);
  return status;
}

allsum_status allsum_comm_abort(allsum_comm *handle) {
  allsum_communicator *comm = NULL;
  ALLSUM_TRY(allsum_acquire(handle, ALLSUM_CLOSING, &comm));
  allsum_segment_abort(&comm->segment);
  allsum_release(comm);
  return ALLSUM_OK;
}

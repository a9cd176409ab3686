// The shared segment: a file in /dev/shm that all ranks of a communicator map. Through it they
// agree on each step of init, raise alarms and read each other's status records.
//
// A rank holds a file lock on the segment for as long as it takes part, and one for each buffer
// that it has mapped. Linux drops them if it dies, so "closed or died" is a single test.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "csrc/base/deadline.h"
#include "csrc/kernels/layout.h"

enum {
  ALLSUM_SEGMENT_NAME_BYTES = 41,  // "/allsum-", 32 hex digits and a NUL
  ALLSUM_MESSAGE_BYTES = 1024,     // the most that a rank can gather at once
  ALLSUM_RECORD_BYTES = 64 << 10,  // the largest page size, so each has its own NUMA policy
};

typedef struct {
  struct allsum_segment_header *page;  // NULL unless open
  int fd;                              // for the locks
  int pages_fd;  // opened apart, since a mapping keeps its descriptor's locks alive
  int rank;
  int size;
  uint64_t rounds;
  allsum_deadline deadline;  // of allsum_segment_all_gather
  char name[ALLSUM_SEGMENT_NAME_BYTES];
} allsum_segment;

// Rank 0 creates the segment, and the others join it by name. Close it even if these fail.
allsum_status allsum_segment_create(allsum_segment *segment, int size);

// Fails with ALLSUM_ERROR_RANK_LOST if the name belongs to no segment that still awaits this rank.
allsum_status allsum_segment_join(allsum_segment *segment, const char *name, int rank);

// Fails if /dev/shm has too little room for a segment and a rendezvous file.
allsum_status allsum_segment_check_space(void);

bool allsum_segment_is_name(const char *text);
bool allsum_segment_is_live(const char *name);

// Removes the name, once everyone has joined or no one will.
void allsum_segment_unlink(allsum_segment *segment);

// From now on the peers find this rank absent. It can still read the segment, and free its buffers.
void allsum_segment_leave(const allsum_segment *segment);
void allsum_segment_close(allsum_segment *segment);

// An allsum_all_gather_fn that returns an allsum_status. A round completes on all ranks or on none.
int allsum_segment_all_gather(void *segment, const void *mine, void *all, size_t bytes);

// Fails the next round on every rank.
void allsum_segment_fail_round(allsum_segment *segment, allsum_status status, int culprit);

allsum_status_record *allsum_segment_record(const allsum_segment *segment, int rank);

// Gives this rank's record its page, so that a full /dev/shm is an error rather than a signal.
allsum_status allsum_segment_commit_record(const allsum_segment *segment);

// Maps a host workspace of `bytes` for each rank, after the records. Each rank commits its own, as
// above.
allsum_status allsum_segment_map_workspaces(const allsum_segment *segment, size_t bytes,
                                            char **workspaces);
allsum_status allsum_segment_commit_workspace(const allsum_segment *segment, size_t bytes);

void allsum_segment_raise_alarm(const allsum_segment *segment, int rank, uint32_t alarm);

// The first rank to abort is the one that is named.
void allsum_segment_abort(const allsum_segment *segment);
int allsum_segment_aborted_by(const allsum_segment *segment);

bool allsum_segment_is_present(const allsum_segment *segment, int rank);

// Buffers are numbered from 1. The last takes a descriptor, as it outlives the segment.
allsum_status allsum_segment_lock_buffer(const allsum_segment *segment, uint64_t buffer);
void allsum_segment_unlock_buffer(const allsum_segment *segment, uint64_t buffer);
bool allsum_segment_is_buffer_locked(int fd, uint64_t buffer);

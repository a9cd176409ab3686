// The board: host memory that all ranks of a communicator share. Through it they agree on each step
// of init, raise alarms and read each other's status records.
//
// A rank holds a file lock on the board for as long as it takes part, and one for each buffer that
// it has mapped. The kernel drops them if it dies, so "closed or died" is a single test.
#ifndef ALLSUM_IPC_BOARD_H
#define ALLSUM_IPC_BOARD_H

#include <stdbool.h>
#include <stdint.h>

#include "csrc/ipc/deadline.h"
#include "csrc/kernels/layout.h"

enum {
  ALLSUM_BOARD_NAME_BYTES = 41,    // "/allsum-", 32 hex digits and a NUL
  ALLSUM_MESSAGE_BYTES = 1024,     // the most that a rank can gather at once
  ALLSUM_RECORD_BYTES = 64 << 10,  // the largest page size, so each has its own NUMA policy
};

typedef struct {
  struct allsum_board_page *page;  // NULL unless open
  int fd;                          // for the locks
  int pages_fd;  // opened apart, since a mapping keeps its descriptor's locks alive
  int rank;
  int size;
  uint64_t rounds;
  allsum_deadline deadline;  // of allsum_board_gather
  char name[ALLSUM_BOARD_NAME_BYTES];
} allsum_board;

// Rank 0 creates the board, and the others join it by name. Close it even if these fail.
allsum_status allsum_board_create(allsum_board *board, int size);

// Fails with ALLSUM_ERROR_RANK_LOST if the name belongs to no board that still awaits this rank.
allsum_status allsum_board_join(allsum_board *board, const char *name, int rank);

// Fails if /dev/shm has too little room for a board and a rendezvous file.
allsum_status allsum_board_check_room(void);

bool allsum_board_is_name(const char *text);
bool allsum_board_is_live(const char *name);

// Removes the name, once everyone has joined or no one will.
void allsum_board_unlink(allsum_board *board);

// From now on the peers find this rank absent. It can still read the board, and free its buffers.
void allsum_board_leave(const allsum_board *board);
void allsum_board_close(allsum_board *board);

// An allsum_all_gather_fn that returns an allsum_status. A round completes on all ranks or on none.
int allsum_board_gather(void *board, const void *mine, void *all, size_t bytes);

// Fails the next round on every rank.
void allsum_board_give_up(allsum_board *board, allsum_status status, int culprit);

allsum_record *allsum_board_record(const allsum_board *board, int rank);

// Gives this rank's record its page, so that a full /dev/shm is an error rather than a signal.
allsum_status allsum_board_commit_record(const allsum_board *board);

// Maps an annex of `bytes` for each rank, behind the board. Each rank commits its own, as above.
allsum_status allsum_board_map_annexes(const allsum_board *board, size_t bytes, char **annexes);
allsum_status allsum_board_commit_annex(const allsum_board *board, size_t bytes);

void allsum_board_raise_alarm(const allsum_board *board, int rank, uint32_t alarm);

// The first rank to abort is the one that is named.
void allsum_board_abort(const allsum_board *board);
int allsum_board_aborted_by(const allsum_board *board);

bool allsum_board_is_present(const allsum_board *board, int rank);

// Buffers are numbered from 1. The last takes a descriptor, as it outlives the board.
allsum_status allsum_board_hold_buffer(const allsum_board *board, uint64_t buffer);
void allsum_board_drop_buffer(const allsum_board *board, uint64_t buffer);
bool allsum_board_peers_hold_buffer(int fd, uint64_t buffer);

#endif  // ALLSUM_IPC_BOARD_H

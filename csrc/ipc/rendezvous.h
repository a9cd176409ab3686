// How ranks find the board. Both leave it open on success, and to be closed in any case.
#ifndef ALLSUM_IPC_RENDEZVOUS_H
#define ALLSUM_IPC_RENDEZVOUS_H

#include "csrc/ipc/board.h"

allsum_status allsum_meet_by_callback(allsum_board *board, int rank, int size,
                                      allsum_all_gather_fn all_gather, void *user);

// Ranks meet only if they have the same user, `path` and `job`.
allsum_status allsum_meet_by_path(allsum_board *board, int rank, int size, const char *path,
                                  uint64_t job);

// Reads the board's name from the bytes of a rendezvous file.
bool allsum_parse_rendezvous(const char *bytes, size_t count, char name[ALLSUM_BOARD_NAME_BYTES]);

#endif  // ALLSUM_IPC_RENDEZVOUS_H

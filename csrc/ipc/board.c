#include "csrc/ipc/board.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "csrc/ipc/descriptors.h"
#include "csrc/ipc/error.h"

// Ranks of different versions meet here to find that they differ, so this layout is frozen.
struct allsum_board_page {
  _Atomic uint64_t arrivals;  // a count, under the status and the culprit of a round given up
  _Atomic uint64_t rounds[ALLSUM_MAX_RANKS];
  _Atomic uint32_t joined;      // a bit per rank
  _Atomic uint32_t aborted_by;  // the rank, plus one
  int size;
  char messages[2][ALLSUM_MAX_RANKS][ALLSUM_MESSAGE_BYTES];
};

enum {
  BOARD_BYTES = (1 + ALLSUM_MAX_RANKS) * ALLSUM_RECORD_BYTES,
  STATUS_SHIFT = 56,
  CULPRIT_SHIFT = 48,
  SEATS = 0,  // the locks that come before those of buffer 1
};

#define NAME_PREFIX "/allsum-"

static struct flock lock_on(short type, uint64_t buffer, int first_rank, int ranks) {
  return (struct flock){.l_type = type,
                        .l_whence = SEEK_SET,
                        .l_start = (off_t)buffer * ALLSUM_MAX_RANKS + first_rank,
                        .l_len = ranks};
}

static bool set_lock(const allsum_board *board, short type, uint64_t buffer) {
  struct flock lock = lock_on(type, buffer, board->rank, 1);
  return fcntl(board->fd, F_OFD_SETLK, &lock) == 0;
}

static bool is_locked(int fd, uint64_t buffer, int first_rank, int ranks) {
  struct flock lock = lock_on(F_WRLCK, buffer, first_rank, ranks);
  return fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

static void *map_pages(const allsum_board *board, off_t offset, size_t bytes) {
  return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, board->pages_fd, offset);
}

// Takes over `fd`.
static allsum_status map(allsum_board *board, const char *name, int fd) {
  board->pages_fd = allsum_open_shared(name, O_RDWR);
  void *page = board->pages_fd < 0 ? MAP_FAILED : map_pages(board, 0, BOARD_BYTES);
  if (page == MAP_FAILED) {
    bool is_gone = errno == ENOENT;
    allsum_set_os_error("cannot map /dev/shm%s", name);
    allsum_close(board->pages_fd);
    allsum_close(fd);
    return is_gone ? ALLSUM_ERROR_RANK_LOST : ALLSUM_ERROR_SYSTEM;
  }
  board->page = page;
  board->fd = fd;
  return ALLSUM_OK;
}

static allsum_status commit(const allsum_board *board, off_t offset, size_t bytes) {
  errno = posix_fallocate(board->fd, offset, (off_t)bytes);
  return errno ? ALLSUM_FAIL_OS("cannot reserve %zu bytes of /dev/shm", bytes) : ALLSUM_OK;
}

allsum_status allsum_board_check_room(void) {
  struct statvfs shm;
  if (statvfs("/dev/shm", &shm) != 0 || shm.f_blocks == 0) return ALLSUM_OK;  // 0 for no limit
  size_t free_bytes = shm.f_bavail * shm.f_frsize;
  if (free_bytes >= sizeof(struct allsum_board_page) + 2 * shm.f_frsize) return ALLSUM_OK;
  return ALLSUM_FAIL(ALLSUM_ERROR_SYSTEM,
                     "/dev/shm is full, with %zu bytes free; a container may need a larger "
                     "--shm-size",
                     free_bytes);
}

allsum_status allsum_board_create(allsum_board *board, int size) {
  uint64_t random[2];
  if (getentropy(random, sizeof random) != 0) return ALLSUM_FAIL_OS("cannot get random bytes");
  *board = (allsum_board){.size = size, .deadline = board->deadline};
  (void)snprintf(board->name, sizeof board->name, NAME_PREFIX "%016" PRIx64 "%016" PRIx64,
                 random[0], random[1]);
  int fd = allsum_open_shared(board->name, O_RDWR | O_CREAT | O_EXCL);
  if (fd < 0) return ALLSUM_FAIL_OS("cannot create /dev/shm%s", board->name);
  ALLSUM_TRY(map(board, board->name, fd));
  if (ftruncate(fd, BOARD_BYTES) != 0 || !set_lock(board, F_WRLCK, SEATS)) {
    return ALLSUM_FAIL_OS("cannot set up /dev/shm%s", board->name);
  }
  ALLSUM_TRY(commit(board, 0, sizeof *board->page));
  board->page->size = size;
  board->page->joined = 1;
  return ALLSUM_OK;
}

bool allsum_board_is_name(const char *text) {
  size_t prefix = strlen(NAME_PREFIX);
  return strnlen(text, ALLSUM_BOARD_NAME_BYTES) == ALLSUM_BOARD_NAME_BYTES - 1 &&
         strncmp(text, NAME_PREFIX, prefix) == 0 &&
         prefix + strspn(text + prefix, "0123456789abcdef") == ALLSUM_BOARD_NAME_BYTES - 1;
}

// -1 unless the board is this user's alone, and its rank 0 is there.
static int open_live(const char *name) {
  int fd = allsum_board_is_name(name) ? allsum_open_shared(name, O_RDWR) : -1;
  if (fd < 0) return -1;
  struct stat file;
  if (fstat(fd, &file) == 0 && file.st_uid == geteuid() && !(file.st_mode & (S_IRWXG | S_IRWXO)) &&
      file.st_size == BOARD_BYTES && is_locked(fd, SEATS, 0, 1)) {
    return fd;
  }
  allsum_close(fd);
  return -1;
}

bool allsum_board_is_live(const char *name) {
  int fd = open_live(name);
  if (fd >= 0) allsum_close(fd);
  return fd >= 0;
}

static allsum_status take_seat(allsum_board *board) {
  if (board->size < 1 || board->size > ALLSUM_MAX_RANKS || board->rank >= board->size) {
    allsum_board_give_up(board, ALLSUM_ERROR_MISMATCH, board->rank);
    return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH, "rank is %d, but rank 0 gave a size of %d",
                       board->rank, board->size);
  }
  if (!set_lock(board, F_WRLCK, SEATS)) {
    allsum_board_give_up(board, ALLSUM_ERROR_MISMATCH, board->rank);
    return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH,
                       "another process is already rank %d; if it is another job's, set ALLSUM_JOB",
                       board->rank);
  }
  uint32_t seat = 1U << board->rank;
  if (!(atomic_fetch_or(&board->page->joined, seat) & seat)) return ALLSUM_OK;
  return ALLSUM_FAIL(ALLSUM_ERROR_RANK_LOST, "an earlier rank %d has come and gone", board->rank);
}

void allsum_board_leave(const allsum_board *board) { set_lock(board, F_UNLCK, SEATS); }

static void unmap(allsum_board *board) {
  allsum_board_leave(board);  // a parked buffer may keep a copy of the descriptor open
  munmap(board->page, BOARD_BYTES);
  allsum_close(board->pages_fd);
  allsum_close(board->fd);
  board->page = NULL;
}

allsum_status allsum_board_join(allsum_board *board, const char *name, int rank) {
  *board = (allsum_board){.rank = rank, .deadline = board->deadline};
  int fd = open_live(name);
  if (fd < 0) {
    return ALLSUM_FAIL(ALLSUM_ERROR_RANK_LOST,
                       "rank 0 has gone, or is on another machine, under another user or with "
                       "another /dev/shm");
  }
  ALLSUM_TRY(map(board, name, fd));
  board->size = board->page->size;
  allsum_status status = take_seat(board);
  if (status == ALLSUM_OK) {
    memcpy(board->name, name, sizeof board->name);
  } else {
    unmap(board);
  }
  return status;
}

void allsum_board_unlink(allsum_board *board) {
  if (board->name[0]) shm_unlink(board->name);
  board->name[0] = '\0';
}

void allsum_board_close(allsum_board *board) {
  allsum_board_unlink(board);
  if (board->page) unmap(board);
}

// ---- Rounds -------------------------------------------------------------------------------------

static bool is_complete(const allsum_board *board, uint64_t arrivals, uint64_t round) {
  return (arrivals & ((1ULL << CULPRIT_SHIFT) - 1)) >= round * (uint64_t)board->size;
}

// Arriving and giving up change the same word, so all ranks see one of the two come first.
static void add_to_open_round(allsum_board *board, uint64_t amount) {
  uint64_t arrivals = board->page->arrivals;
  while (!(arrivals >> STATUS_SHIFT) && !is_complete(board, arrivals, board->rounds + 1) &&
         !atomic_compare_exchange_weak(&board->page->arrivals, &arrivals, arrivals + amount)) {
  }
}

void allsum_board_give_up(allsum_board *board, allsum_status status, int culprit) {
  add_to_open_round(board, (uint64_t)status << STATUS_SHIFT | (uint64_t)culprit << CULPRIT_SHIFT);
}

static void wait_or_give_up(allsum_board *board) {
  int late = board->rank;
  for (int rank = board->size - 1; rank >= 0; rank--) {
    if (board->page->rounds[rank] > board->rounds) continue;
    late = rank;
    if ((board->page->joined >> rank & 1) && !allsum_board_is_present(board, rank)) {
      allsum_board_give_up(board, ALLSUM_ERROR_RANK_LOST, rank);
    }
  }
  int aborter = allsum_board_aborted_by(board);
  if (aborter >= 0) allsum_board_give_up(board, ALLSUM_ERROR_ABORTED, aborter);
  if (!allsum_pause(board->deadline)) allsum_board_give_up(board, ALLSUM_ERROR_TIMEOUT, late);
}

static allsum_status explain_giving_up(uint64_t arrivals) {
  allsum_status status = (allsum_status)(arrivals >> STATUS_SHIFT);
  const char *what = "failed";
  if (status == ALLSUM_ERROR_TIMEOUT) what = "did not arrive within the init timeout";
  if (status == ALLSUM_ERROR_RANK_LOST) what = "has died or left";
  if (status == ALLSUM_ERROR_ABORTED) what = "aborted the communicator";
  if (status == ALLSUM_ERROR_MISMATCH) what = "is claimed twice, or lies beyond rank 0's size";
  return ALLSUM_FAIL(status, "rank %d %s", (int)(arrivals >> CULPRIT_SHIFT & 0xFF), what);
}

int allsum_board_gather(void *user, const void *mine, void *all, size_t bytes) {
  allsum_board *board = user;
  char (*messages)[ALLSUM_MESSAGE_BYTES] = board->page->messages[board->rounds % 2];
  memcpy(messages[board->rank], mine, bytes);
  add_to_open_round(board, 1);
  board->page->rounds[board->rank] = board->rounds + 1;
  for (uint64_t arrivals = board->page->arrivals; !is_complete(board, arrivals, board->rounds + 1);
       arrivals = board->page->arrivals) {
    if (arrivals >> STATUS_SHIFT) return (int)explain_giving_up(arrivals);
    wait_or_give_up(board);
  }
  board->rounds++;
  for (int rank = 0; rank < board->size; rank++) {
    memcpy((char *)all + (size_t)rank * bytes, messages[rank], bytes);
  }
  return ALLSUM_OK;
}

// ---- Records, alarms and locks ------------------------------------------------------------------

static off_t record_offset(int rank) { return (off_t)(1 + rank) * ALLSUM_RECORD_BYTES; }

allsum_record *allsum_board_record(const allsum_board *board, int rank) {
  return (allsum_record *)((char *)board->page + record_offset(rank));
}

allsum_status allsum_board_commit_record(const allsum_board *board) {
  return commit(board, record_offset(board->rank), sizeof(allsum_record));
}

allsum_status allsum_board_map_annexes(const allsum_board *board, size_t bytes, char **annexes) {
  bytes *= (size_t)board->size;
  void *pages = map_pages(board, BOARD_BYTES, bytes);
  if (pages == MAP_FAILED) return ALLSUM_FAIL_OS("cannot map %zu bytes of /dev/shm", bytes);
  *annexes = pages;
  return ALLSUM_OK;
}

allsum_status allsum_board_commit_annex(const allsum_board *board, size_t bytes) {
  return commit(board, BOARD_BYTES + board->rank * (off_t)bytes, bytes);
}

void allsum_board_raise_alarm(const allsum_board *board, int rank, uint32_t alarm) {
  __atomic_fetch_or(&allsum_board_record(board, rank)->alarm, alarm, __ATOMIC_SEQ_CST);
}

void allsum_board_abort(const allsum_board *board) {
  uint32_t nobody = 0;
  atomic_compare_exchange_strong(&board->page->aborted_by, &nobody, (uint32_t)board->rank + 1);
  for (int rank = 0; rank < board->size; rank++) {
    allsum_board_raise_alarm(board, rank, ALLSUM_ALARM_ABORT);
  }
}

int allsum_board_aborted_by(const allsum_board *board) { return (int)board->page->aborted_by - 1; }

bool allsum_board_is_present(const allsum_board *board, int rank) {
  return rank == board->rank || is_locked(board->fd, SEATS, rank, 1);
}

allsum_status allsum_board_hold_buffer(const allsum_board *board, uint64_t buffer) {
  return set_lock(board, F_WRLCK, buffer) ? ALLSUM_OK : ALLSUM_FAIL_OS("cannot take a file lock");
}

void allsum_board_drop_buffer(const allsum_board *board, uint64_t buffer) {
  set_lock(board, F_UNLCK, buffer);
}

bool allsum_board_peers_hold_buffer(int fd, uint64_t buffer) {
  return is_locked(fd, buffer, 0, ALLSUM_MAX_RANKS);
}

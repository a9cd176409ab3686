#include "csrc/ipc/shared_segment.h"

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

#include "csrc/base/error.h"
#include "csrc/ipc/descriptors.h"

// This layout is frozen, so that ranks of different versions can find that they differ.
struct allsum_segment_header {
  _Atomic uint64_t arrivals;  // a count, under the status and the culprit of a failed round
  _Atomic uint64_t rounds[ALLSUM_MAX_RANKS];
  _Atomic uint32_t joined;      // a bit per rank
  _Atomic uint32_t aborted_by;  // the rank, plus one
  int size;
  char messages[2][ALLSUM_MAX_RANKS][ALLSUM_MESSAGE_BYTES];
};

enum {
  SEGMENT_BYTES = (1 + ALLSUM_MAX_RANKS) * ALLSUM_RECORD_BYTES,
  STATUS_SHIFT = 56,
  CULPRIT_SHIFT = 48,
  RANK_LOCKS = 0,  // the locks that come before those of buffer 1
};

#define NAME_PREFIX "/allsum-"

static struct flock lock_on(short type, uint64_t buffer, int first_rank, int ranks) {
  return (struct flock){.l_type = type,
                        .l_whence = SEEK_SET,
                        .l_start = (off_t)buffer * ALLSUM_MAX_RANKS + first_rank,
                        .l_len = ranks};
}

static bool set_lock(const allsum_segment *segment, short type, uint64_t buffer) {
  struct flock lock = lock_on(type, buffer, segment->rank, 1);
  return fcntl(segment->fd, F_OFD_SETLK, &lock) == 0;
}

static bool is_locked(int fd, uint64_t buffer, int first_rank, int ranks) {
  struct flock lock = lock_on(F_WRLCK, buffer, first_rank, ranks);
  return fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

static void *map_pages(const allsum_segment *segment, off_t offset, size_t bytes) {
  return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, segment->pages_fd, offset);
}

// Takes over `fd`.
static allsum_status map(allsum_segment *segment, const char *name, int fd) {
  segment->pages_fd = allsum_open_shared(name, O_RDWR);
  void *page = segment->pages_fd < 0 ? MAP_FAILED : map_pages(segment, 0, SEGMENT_BYTES);
  if (page == MAP_FAILED) {
    bool is_gone = errno == ENOENT;
    allsum_set_os_error("cannot map /dev/shm%s", name);
    allsum_close(segment->pages_fd);
    allsum_close(fd);
    return is_gone ? ALLSUM_ERROR_RANK_LOST : ALLSUM_ERROR_SYSTEM;
  }
  segment->page = page;
  segment->fd = fd;
  return ALLSUM_OK;
}

static allsum_status commit(const allsum_segment *segment, off_t offset, size_t bytes) {
  errno = posix_fallocate(segment->fd, offset, (off_t)bytes);
  return errno ? ALLSUM_FAIL_OS("cannot reserve %zu bytes of /dev/shm", bytes) : ALLSUM_OK;
}

allsum_status allsum_segment_check_space(void) {
  struct statvfs shm;
  if (statvfs("/dev/shm", &shm) != 0 || shm.f_blocks == 0) return ALLSUM_OK;  // 0 for no limit
  size_t free_bytes = shm.f_bavail * shm.f_frsize;
  if (free_bytes >= sizeof(struct allsum_segment_header) + 2 * shm.f_frsize) return ALLSUM_OK;
  return ALLSUM_FAIL(ALLSUM_ERROR_SYSTEM,
                     "/dev/shm is full, with %zu bytes free; a container may need a larger "
                     "--shm-size",
                     free_bytes);
}

allsum_status allsum_segment_create(allsum_segment *segment, int size) {
  uint64_t random[2];
  if (getentropy(random, sizeof random) != 0) return ALLSUM_FAIL_OS("cannot get random bytes");
  *segment = (allsum_segment){.size = size, .deadline = segment->deadline};
  (void)snprintf(segment->name, sizeof segment->name, NAME_PREFIX "%016" PRIx64 "%016" PRIx64,
                 random[0], random[1]);
  int fd = allsum_open_shared(segment->name, O_RDWR | O_CREAT | O_EXCL);
  if (fd < 0) return ALLSUM_FAIL_OS("cannot create /dev/shm%s", segment->name);
  ALLSUM_TRY(map(segment, segment->name, fd));
  if (ftruncate(fd, SEGMENT_BYTES) != 0 || !set_lock(segment, F_WRLCK, RANK_LOCKS)) {
    return ALLSUM_FAIL_OS("cannot set up /dev/shm%s", segment->name);
  }
  ALLSUM_TRY(commit(segment, 0, sizeof *segment->page));
  segment->page->size = size;
  segment->page->joined = 1;
  return ALLSUM_OK;
}

bool allsum_segment_is_name(const char *text) {
  size_t prefix = strlen(NAME_PREFIX);
  return strnlen(text, ALLSUM_SEGMENT_NAME_BYTES) == ALLSUM_SEGMENT_NAME_BYTES - 1 &&
         strncmp(text, NAME_PREFIX, prefix) == 0 &&
         prefix + strspn(text + prefix, "0123456789abcdef") == ALLSUM_SEGMENT_NAME_BYTES - 1;
}

// -1 unless the segment is this user's alone, and its rank 0 is there.
static int open_live(const char *name) {
  int fd = allsum_segment_is_name(name) ? allsum_open_shared(name, O_RDWR) : -1;
  if (fd < 0) return -1;
  struct stat file;
  if (fstat(fd, &file) == 0 && file.st_uid == geteuid() && !(file.st_mode & (S_IRWXG | S_IRWXO)) &&
      file.st_size == SEGMENT_BYTES && is_locked(fd, RANK_LOCKS, 0, 1)) {
    return fd;
  }
  allsum_close(fd);
  return -1;
}

bool allsum_segment_is_live(const char *name) {
  int fd = open_live(name);
  if (fd >= 0) allsum_close(fd);
  return fd >= 0;
}

static allsum_status claim_rank(allsum_segment *segment) {
  if (segment->size < 1 || segment->size > ALLSUM_MAX_RANKS || segment->rank >= segment->size) {
    allsum_segment_fail_round(segment, ALLSUM_ERROR_MISMATCH, segment->rank);
    return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH, "rank is %d, but rank 0 gave a size of %d",
                       segment->rank, segment->size);
  }
  if (!set_lock(segment, F_WRLCK, RANK_LOCKS)) {
    allsum_segment_fail_round(segment, ALLSUM_ERROR_MISMATCH, segment->rank);
    return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH,
                       "another process is already rank %d; if it is another job's, set ALLSUM_JOB",
                       segment->rank);
  }
  uint32_t bit = 1U << segment->rank;
  if (!(atomic_fetch_or(&segment->page->joined, bit) & bit)) return ALLSUM_OK;
  return ALLSUM_FAIL(ALLSUM_ERROR_RANK_LOST, "an earlier rank %d has come and gone", segment->rank);
}

void allsum_segment_leave(const allsum_segment *segment) { set_lock(segment, F_UNLCK, RANK_LOCKS); }

static void unmap(allsum_segment *segment) {
  allsum_segment_leave(segment);  // a deferred free may keep a copy of the descriptor open
  munmap(segment->page, SEGMENT_BYTES);
  allsum_close(segment->pages_fd);
  allsum_close(segment->fd);
  segment->page = NULL;
}

allsum_status allsum_segment_join(allsum_segment *segment, const char *name, int rank) {
  *segment = (allsum_segment){.rank = rank, .deadline = segment->deadline};
  int fd = open_live(name);
  if (fd < 0) {
    return ALLSUM_FAIL(ALLSUM_ERROR_RANK_LOST,
                       "rank 0 has gone, or is on another machine, under another user or with "
                       "another /dev/shm");
  }
  ALLSUM_TRY(map(segment, name, fd));
  segment->size = segment->page->size;
  allsum_status status = claim_rank(segment);
  if (status == ALLSUM_OK) {
    memcpy(segment->name, name, sizeof segment->name);
  } else {
    unmap(segment);
  }
  return status;
}

void allsum_segment_unlink(allsum_segment *segment) {
  if (segment->name[0]) shm_unlink(segment->name);
  segment->name[0] = '\0';
}

void allsum_segment_close(allsum_segment *segment) {
  allsum_segment_unlink(segment);
  if (segment->page) unmap(segment);
}

// ---- Rounds -------------------------------------------------------------------------------------

static bool is_complete(const allsum_segment *segment, uint64_t arrivals, uint64_t round) {
  return (arrivals & ((1ULL << CULPRIT_SHIFT) - 1)) >= round * (uint64_t)segment->size;
}

// Arriving and failing change the same word, so all ranks see one of the two come first.
static void add_to_open_round(allsum_segment *segment, uint64_t amount) {
  uint64_t arrivals = segment->page->arrivals;
  while (!(arrivals >> STATUS_SHIFT) && !is_complete(segment, arrivals, segment->rounds + 1) &&
         !atomic_compare_exchange_weak(&segment->page->arrivals, &arrivals, arrivals + amount)) {
  }
}

void allsum_segment_fail_round(allsum_segment *segment, allsum_status status, int culprit) {
  add_to_open_round(segment, (uint64_t)status << STATUS_SHIFT | (uint64_t)culprit << CULPRIT_SHIFT);
}

static void wait_or_fail_round(allsum_segment *segment) {
  int late = segment->rank;
  for (int rank = segment->size - 1; rank >= 0; rank--) {
    if (segment->page->rounds[rank] > segment->rounds) continue;
    late = rank;
    if ((segment->page->joined >> rank & 1) && !allsum_segment_is_present(segment, rank)) {
      allsum_segment_fail_round(segment, ALLSUM_ERROR_RANK_LOST, rank);
    }
  }
  int aborter = allsum_segment_aborted_by(segment);
  if (aborter >= 0) allsum_segment_fail_round(segment, ALLSUM_ERROR_ABORTED, aborter);
  if (!allsum_back_off(segment->deadline))
    allsum_segment_fail_round(segment, ALLSUM_ERROR_TIMEOUT, late);
}

static allsum_status explain_failed_round(uint64_t arrivals) {
  allsum_status status = (allsum_status)(arrivals >> STATUS_SHIFT);
  const char *what = "failed";
  if (status == ALLSUM_ERROR_TIMEOUT) what = "did not arrive within the init timeout";
  if (status == ALLSUM_ERROR_RANK_LOST) what = "has died or left";
  if (status == ALLSUM_ERROR_ABORTED) what = "aborted the communicator";
  if (status == ALLSUM_ERROR_MISMATCH) what = "is claimed twice, or lies beyond rank 0's size";
  return ALLSUM_FAIL(status, "rank %d %s", (int)(arrivals >> CULPRIT_SHIFT & 0xFF), what);
}

int allsum_segment_all_gather(void *user, const void *mine, void *all, size_t bytes) {
  allsum_segment *segment = user;
  char (*messages)[ALLSUM_MESSAGE_BYTES] = segment->page->messages[segment->rounds % 2];
  memcpy(messages[segment->rank], mine, bytes);
  add_to_open_round(segment, 1);
  segment->page->rounds[segment->rank] = segment->rounds + 1;
  for (uint64_t arrivals = segment->page->arrivals;
       !is_complete(segment, arrivals, segment->rounds + 1); arrivals = segment->page->arrivals) {
    if (arrivals >> STATUS_SHIFT) return (int)explain_failed_round(arrivals);
    wait_or_fail_round(segment);
  }
  segment->rounds++;
  for (int rank = 0; rank < segment->size; rank++) {
    memcpy((char *)all + (size_t)rank * bytes, messages[rank], bytes);
  }
  return ALLSUM_OK;
}

// ---- Records, alarms and locks ------------------------------------------------------------------

static off_t record_offset(int rank) { return (off_t)(1 + rank) * ALLSUM_RECORD_BYTES; }

allsum_status_record *allsum_segment_record(const allsum_segment *segment, int rank) {
  return (allsum_status_record *)((char *)segment->page + record_offset(rank));
}

allsum_status allsum_segment_commit_record(const allsum_segment *segment) {
  return commit(segment, record_offset(segment->rank), sizeof(allsum_status_record));
}

allsum_status allsum_segment_map_workspaces(const allsum_segment *segment, size_t bytes,
                                            char **workspaces) {
  bytes *= (size_t)segment->size;
  void *pages = map_pages(segment, SEGMENT_BYTES, bytes);
  if (pages == MAP_FAILED) return ALLSUM_FAIL_OS("cannot map %zu bytes of /dev/shm", bytes);
  *workspaces = pages;
  return ALLSUM_OK;
}

allsum_status allsum_segment_commit_workspace(const allsum_segment *segment, size_t bytes) {
  return commit(segment, SEGMENT_BYTES + segment->rank * (off_t)bytes, bytes);
}

void allsum_segment_raise_alarm(const allsum_segment *segment, int rank, uint32_t alarm) {
  __atomic_fetch_or(&allsum_segment_record(segment, rank)->alarm, alarm, __ATOMIC_SEQ_CST);
}

void allsum_segment_abort(const allsum_segment *segment) {
  uint32_t nobody = 0;
  atomic_compare_exchange_strong(&segment->page->aborted_by, &nobody, (uint32_t)segment->rank + 1);
  for (int rank = 0; rank < segment->size; rank++) {
    allsum_segment_raise_alarm(segment, rank, ALLSUM_ALARM_ABORT);
  }
}

int allsum_segment_aborted_by(const allsum_segment *segment) {
  return (int)segment->page->aborted_by - 1;
}

bool allsum_segment_is_present(const allsum_segment *segment, int rank) {
  return rank == segment->rank || is_locked(segment->fd, RANK_LOCKS, rank, 1);
}

allsum_status allsum_segment_lock_buffer(const allsum_segment *segment, uint64_t buffer) {
  return set_lock(segment, F_WRLCK, buffer) ? ALLSUM_OK : ALLSUM_FAIL_OS("cannot take a file lock");
}

void allsum_segment_unlock_buffer(const allsum_segment *segment, uint64_t buffer) {
  set_lock(segment, F_UNLCK, buffer);
}

bool allsum_segment_is_buffer_locked(int fd, uint64_t buffer) {
  return is_locked(fd, buffer, 0, ALLSUM_MAX_RANKS);
}

// Rank 0 creates the segment, and tells the others its name: through the caller's callback, or in a
// file.
//
// The file counts only while the segment that it names has a live rank 0, so a leftover does no
// harm. Its name extends the caller's path, which itself is never opened.
#include "csrc/ipc/rendezvous.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "csrc/base/hash.h"
#include "csrc/ipc/agree.h"

#define RECORD_PREFIX "allsum rendezvous 1 "

enum {
  PREFIX_BYTES = sizeof RECORD_PREFIX - 1,
  RECORD_BYTES = PREFIX_BYTES + ALLSUM_SEGMENT_NAME_BYTES,  // a newline in place of the name's NUL
  SUFFIX_BYTES = 32,
  FULL_SHM_TIMEOUT_MS = 2000,
};

allsum_status allsum_rendezvous_by_callback(allsum_segment *segment, int rank, int size,
                                            allsum_all_gather_fn all_gather, void *user) {
  char names[ALLSUM_MAX_RANKS][ALLSUM_SEGMENT_NAME_BYTES];
  allsum_status status = rank == 0 ? allsum_segment_create(segment, size) : ALLSUM_OK;
  ALLSUM_TRY(
      allsum_agree_through(all_gather, user, size, status, segment->name, names, sizeof *names));
  if (rank != 0) status = allsum_segment_join(segment, names[0], rank);
  ALLSUM_TRY(allsum_agree_through(all_gather, user, size, status, NULL, NULL, 0));
  allsum_segment_unlink(segment);
  return status;
}

bool allsum_parse_rendezvous(const char *bytes, size_t count,
                             char name[ALLSUM_SEGMENT_NAME_BYTES]) {
  if (count != RECORD_BYTES || memcmp(bytes, RECORD_PREFIX, PREFIX_BYTES) != 0 ||
      bytes[count - 1] != '\n') {
    return false;
  }
  memcpy(name, bytes + PREFIX_BYTES, ALLSUM_SEGMENT_NAME_BYTES - 1);
  name[ALLSUM_SEGMENT_NAME_BYTES - 1] = '\0';
  return allsum_segment_is_name(name);
}

// Leaves `name` empty if the file is missing or holds no record.
static allsum_status read_name(const char *file, char name[ALLSUM_SEGMENT_NAME_BYTES]) {
  name[0] = '\0';
  int fd = open(file, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (fd < 0 && errno == ENOENT) return ALLSUM_OK;
  if (fd < 0 && errno != ELOOP) return ALLSUM_FAIL_OS("cannot open the rendezvous file %s", file);
  struct stat info;
  bool is_ours = fd >= 0 && fstat(fd, &info) == 0 && S_ISREG(info.st_mode) &&
                 info.st_uid == geteuid() && !(info.st_mode & (S_IWGRP | S_IWOTH));
  char bytes[RECORD_BYTES + 1];
  ssize_t count = is_ours ? read(fd, bytes, sizeof bytes) : 0;
  if (fd >= 0) close(fd);
  if (count < 0 || !allsum_parse_rendezvous(bytes, (size_t)count, name)) name[0] = '\0';
  if (is_ours) return ALLSUM_OK;
  return ALLSUM_REFUSE("the rendezvous file %s is a link, or not a file of this user's alone",
                       file);
}

static allsum_status write_name(const char *file, const char *name) {
  char draft[PATH_MAX + SUFFIX_BYTES];
  (void)snprintf(draft, sizeof draft, "%s.XXXXXX", file);
  int fd = mkostemp(draft, O_CLOEXEC);
  if (fd < 0) return ALLSUM_FAIL_OS("cannot create the rendezvous file %s", file);
  bool written = dprintf(fd, RECORD_PREFIX "%s\n", name) == RECORD_BYTES;
  if (close(fd) == 0 && written && rename(draft, file) == 0) return ALLSUM_OK;
  allsum_status status = ALLSUM_FAIL_OS("cannot write the rendezvous file %s", file);
  unlink(draft);
  return status;
}

static allsum_status create_and_wait(allsum_segment *segment, int size, const char *file) {
  char earlier[ALLSUM_SEGMENT_NAME_BYTES];
  ALLSUM_TRY(read_name(file, earlier));
  if (allsum_segment_is_live(earlier)) {
    return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH,
                       "another rank 0 is waiting at %s; give each job its own path or ALLSUM_JOB",
                       file);
  }
  if (earlier[0]) shm_unlink(earlier);
  ALLSUM_TRY(allsum_segment_check_space());
  ALLSUM_TRY(allsum_segment_create(segment, size));
  ALLSUM_TRY(write_name(file, segment->name));
  allsum_status status = allsum_agree(segment, ALLSUM_OK, NULL, NULL, 0);
  unlink(file);  // before init's later rounds, so the path is free when any rank returns
  return status;
}

// Rank 0 cannot tell the others that /dev/shm is full, so they look too. They are slow to give up,
// since its segment may be what has just filled it.
static allsum_status find_and_join(allsum_segment *segment, int rank, const char *file) {
  uint64_t had_space_us = allsum_now_us();
  do {
    char name[ALLSUM_SEGMENT_NAME_BYTES];
    ALLSUM_TRY(read_name(file, name));
    allsum_status status = allsum_segment_join(segment, name, rank);
    if (status == ALLSUM_OK) return allsum_agree(segment, ALLSUM_OK, NULL, NULL, 0);
    if (status != ALLSUM_ERROR_RANK_LOST) return status;
    status = allsum_segment_check_space();
    if (status == ALLSUM_OK) had_space_us = allsum_now_us();
    if ((allsum_now_us() - had_space_us) / 1000 > FULL_SHM_TIMEOUT_MS) return status;
  } while (allsum_back_off(segment->deadline));
  return ALLSUM_FAIL(ALLSUM_ERROR_TIMEOUT,
                     "rank 0 did not arrive at %s within the init timeout; all ranks need the same "
                     "path, job, user and machine",
                     file);
}

// Every rank checks, so that none waits for a rank 0 that cannot come.
static allsum_status check_folder(const char *file) {
  char copy[PATH_MAX];
  (void)snprintf(copy, sizeof copy, "%s", file);
  const char *folder = dirname(copy);
  if (faccessat(AT_FDCWD, folder, W_OK | X_OK, AT_EACCESS) == 0) return ALLSUM_OK;
  return ALLSUM_FAIL_OS("cannot use the rendezvous folder %s", folder);
}

allsum_status allsum_rendezvous_by_path(allsum_segment *segment, int rank, int size,
                                        const char *path, uint64_t job) {
  char file[PATH_MAX];
  int length =
      snprintf(file, sizeof file, "%s.allsum-%016" PRIx64, path, allsum_hash(job, geteuid()));
  if (length >= PATH_MAX)
    return ALLSUM_REFUSE("path has %zu bytes, which is too long", strlen(path));
  ALLSUM_TRY(check_folder(file));
  ALLSUM_TRY(rank == 0 ? create_and_wait(segment, size, file) : find_and_join(segment, rank, file));
  allsum_segment_unlink(segment);
  return ALLSUM_OK;
}

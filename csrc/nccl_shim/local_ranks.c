#include "csrc/nccl_shim/local_ranks.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "csrc/base/hash.h"

// Ranks of different versions may share the file, so this layout is frozen.
typedef struct {
  uint64_t random;
  uint32_t has_settings;
  uint32_t is_batch_invariant;
} entry;

// allsum needs this folder to be shared in any case.
void shim_file_path(uint64_t key, char path[SHIM_PATH_BYTES]) {
  (void)snprintf(path, SHIM_PATH_BYTES, "/dev/shm/allsum-nccl-%u-%016" PRIx64, geteuid(), key);
}

static bool is_private(int fd) {
  struct stat info;
  return fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && info.st_uid == geteuid() &&
         !(info.st_mode & (S_IRWXG | S_IRWXO));
}

void shim_add_local_rank(shim_rank_file *file, uint64_t key, const shim_settings *settings) {
  file->fd = -1;
  entry mine = {.has_settings = settings != NULL,
                .is_batch_invariant = settings && settings->is_batch_invariant};
  shim_file_path(key, file->path);
  int fd = open(file->path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (fd < 0) return;
  if (is_private(fd) && getentropy(&mine.random, sizeof mine.random) == 0 &&
      write(fd, &mine, sizeof mine) == sizeof mine) {
    file->fd = fd;
  } else {
    close(fd);
  }
}

static bool agree(const entry *a, const entry *b) {
  return a->has_settings && b->has_settings && a->is_batch_invariant == b->is_batch_invariant;
}

shim_local_ranks shim_read_local_ranks(shim_rank_file *file) {
  shim_local_ranks found = {.settings_agree = true};
  if (file->fd < 0) return found;
  entry first = {0};
  entry next;
  while (pread(file->fd, &next, sizeof next, found.count * (off_t)sizeof next) == sizeof next) {
    if (found.count++ == 0) first = next;
    found.identity = allsum_hash(found.identity, next.random);
    found.settings_agree &= agree(&first, &next);
  }
  unlink(file->path);  // the others have it open
  close(file->fd);
  file->fd = -1;
  return found;
}

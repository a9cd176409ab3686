#include "csrc/nccl_shim/roll.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

// Ranks of different versions may meet here, so this layout is frozen.
typedef struct {
  uint64_t random;
  uint32_t has_settings;
  uint32_t is_batch_invariant;
} entry;

// FNV-1a.
uint64_t shim_extend_key(uint64_t key, const void *bytes, size_t count) {
  for (size_t i = 0; i < count; i++) key = (key ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3;
  return key;
}

// allsum needs this folder to be shared in any case.
void shim_path_of(uint64_t key, char path[SHIM_PATH_BYTES]) {
  (void)snprintf(path, SHIM_PATH_BYTES, "/dev/shm/allsum-nccl-%u-%016" PRIx64, geteuid(), key);
}

static bool is_private(int fd) {
  struct stat file;
  return fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_uid == geteuid() &&
         !(file.st_mode & (S_IRWXG | S_IRWXO));
}

void shim_sign_roll(shim_roll *roll, uint64_t key, const shim_settings *settings) {
  roll->fd = -1;
  entry mine = {.has_settings = settings != NULL,
                .is_batch_invariant = settings && settings->is_batch_invariant};
  shim_path_of(key, roll->path);
  int fd = open(roll->path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (fd < 0) return;
  if (is_private(fd) && getentropy(&mine.random, sizeof mine.random) == 0 &&
      write(fd, &mine, sizeof mine) == sizeof mine) {
    roll->fd = fd;
  } else {
    close(fd);
  }
}

static bool agree(const entry *a, const entry *b) {
  return a->has_settings && b->has_settings && a->is_batch_invariant == b->is_batch_invariant;
}

shim_attendance shim_call_roll(shim_roll *roll) {
  shim_attendance found = {.settings_agree = true};
  if (roll->fd < 0) return found;
  entry first = {0};
  entry next;
  while (pread(roll->fd, &next, sizeof next, found.present * (off_t)sizeof next) == sizeof next) {
    if (found.present++ == 0) first = next;
    found.identity = shim_extend_key(found.identity, &next, sizeof next);
    found.settings_agree &= agree(&first, &next);
  }
  unlink(roll->path);  // the others have it open
  close(roll->fd);
  roll->fd = -1;
  return found;
}

#include "tools/cli/save.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "csrc/base/error.h"

static allsum_status open_temporary(const char *path, char temporary[PATH_MAX], FILE **file) {
  struct stat old;
  if (!*path) return ALLSUM_REFUSE("the file's name is empty");
  if (lstat(path, &old) == 0 && !S_ISREG(old.st_mode)) {
    return ALLSUM_REFUSE("%s is a folder, a link or a device, not a plain file", path);
  }
  if (snprintf(temporary, PATH_MAX, "%s.%d.tmp", path, getpid()) >= PATH_MAX) {
    return ALLSUM_REFUSE("the file's name is too long");
  }
  *file = fopen(temporary, "wxe");
  return *file ? ALLSUM_OK : ALLSUM_FAIL_OS("cannot write %s", path);
}

allsum_status save_check(const char *path) {
  char temporary[PATH_MAX];
  FILE *file = NULL;
  ALLSUM_TRY(open_temporary(path, temporary, &file));
  (void)fclose(file);
  unlink(temporary);
  return ALLSUM_OK;
}

allsum_status save_text(const char *path, const char *text) {
  char temporary[PATH_MAX];
  FILE *file = NULL;
  ALLSUM_TRY(open_temporary(path, temporary, &file));
  bool written = fputs(text, file) >= 0 && fflush(file) == 0 && fsync(fileno(file)) == 0;
  if (fclose(file) == 0 && written && rename(temporary, path) == 0) return ALLSUM_OK;
  allsum_status status = ALLSUM_FAIL_OS("cannot write %s", path);
  unlink(temporary);
  return status;
}

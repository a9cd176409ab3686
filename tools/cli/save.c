#include "tools/cli/save.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "csrc/base/error.h"

static allsum_status open_draft(const char *path, char draft[PATH_MAX], FILE **file) {
  struct stat old;
  if (!*path) return ALLSUM_REFUSE("the file's name is empty");
  if (lstat(path, &old) == 0 && !S_ISREG(old.st_mode)) {
    return ALLSUM_REFUSE("%s is a folder, a link or a device, not a plain file", path);
  }
  if (snprintf(draft, PATH_MAX, "%s.%d.draft", path, getpid()) >= PATH_MAX) {
    return ALLSUM_REFUSE("the file's name is too long");
  }
  *file = fopen(draft, "wxe");
  return *file ? ALLSUM_OK : ALLSUM_FAIL_OS("cannot write %s", path);
}

allsum_status save_check(const char *path) {
  char draft[PATH_MAX];
  FILE *file = NULL;
  ALLSUM_TRY(open_draft(path, draft, &file));
  (void)fclose(file);
  unlink(draft);
  return ALLSUM_OK;
}

allsum_status save_text(const char *path, const char *text) {
  char draft[PATH_MAX];
  FILE *file = NULL;
  ALLSUM_TRY(open_draft(path, draft, &file));
  bool written = fputs(text, file) >= 0 && fflush(file) == 0 && fsync(fileno(file)) == 0;
  if (fclose(file) == 0 && written && rename(draft, path) == 0) return ALLSUM_OK;
  allsum_status status = ALLSUM_FAIL_OS("cannot write %s", path);
  unlink(draft);
  return status;
}

#include "csrc/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[ALLSUM_ERROR_TEXT_BYTES];

__attribute__((format(printf, 1, 0))) static void set_error(const char *format, va_list arguments) {
  char text[sizeof last_error];
  (void)vsnprintf(text, sizeof text, format, arguments);
  memcpy(last_error, text, strlen(text) + 1);
}

void allsum_set_error(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  set_error(format, arguments);
  va_end(arguments);
}

void allsum_set_os_error(const char *format, ...) {
  char buffer[128];
  const char *reason = strerror_r(errno, buffer, sizeof buffer);
  va_list arguments;
  va_start(arguments, format);
  set_error(format, arguments);
  va_end(arguments);
  allsum_set_error("%s: %s", last_error, reason);
}

const char *allsum_last_error(void) { return last_error; }

int allsum_version(void) { return ALLSUM_VERSION; }

const char *allsum_status_name(allsum_status status) {
  static const char *const names[] = {
      [ALLSUM_OK] = "ok",
      [ALLSUM_ERROR_ARGUMENT] = "bad argument",
      [ALLSUM_ERROR_UNSUPPORTED] = "unsupported",
      [ALLSUM_ERROR_SYSTEM] = "system error",
      [ALLSUM_ERROR_CUDA] = "CUDA error",
      [ALLSUM_ERROR_TIMEOUT] = "timeout",
      [ALLSUM_ERROR_MISMATCH] = "mismatch",
      [ALLSUM_ERROR_ABORTED] = "aborted",
      [ALLSUM_ERROR_RANK_LOST] = "rank lost",
      [ALLSUM_ERROR_OVERLAP] = "overlap",
      [ALLSUM_ERROR_INDEX] = "bad index",
  };
  return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}

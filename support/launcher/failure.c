#include "support/launcher/failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/launcher/backend.h"

atomic_bool *job_has_failed;

void job_fail(void) {
  if (job_has_failed) *job_has_failed = true;
  job_exit(EXIT_FAILURE);
}

// One write, so that the lines of several ranks do not mix.
void job_fail_with(const char *format, ...) {
  char line[512];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  (void)fprintf(stderr, "%s\n", line);
  job_fail();
}

#include "support/launcher/failure.h"

#include <stdlib.h>

#include "support/launcher/backend.h"

atomic_bool *job_has_failed;

void job_fail(void) {
  if (job_has_failed) *job_has_failed = true;
  job_exit(EXIT_FAILURE);
}

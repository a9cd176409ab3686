#include "csrc/nccl_shim/report.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static pthread_mutex_t failure_lock = PTHREAD_MUTEX_INITIALIZER;
static char latest_failure[SHIM_TEXT_BYTES];

void shim_log(const char *format, ...) {
  char line[SHIM_TEXT_BYTES];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  // fprintf may write in pieces, which the ranks would interleave.
  char whole[sizeof "allsum-nccl: \n" + sizeof line];
  (void)snprintf(whole, sizeof whole, "allsum-nccl: %s\n", line);
  (void)fputs(whole, stderr);
}

// A watchdog meets the same failure at every poll, so a repeat is not printed.
nccl_result shim_fail(nccl_result result, const char *format, ...) {
  char text[SHIM_TEXT_BYTES] = "";
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  pthread_mutex_lock(&failure_lock);
  if (strcmp(text, latest_failure) != 0) shim_log("%s", text);
  memcpy(latest_failure, text, sizeof text);
  pthread_mutex_unlock(&failure_lock);
  return result;
}

void shim_latest_failure(char text[SHIM_TEXT_BYTES]) {
  pthread_mutex_lock(&failure_lock);
  memcpy(text, latest_failure, sizeof latest_failure);
  pthread_mutex_unlock(&failure_lock);
}

nccl_result shim_result_of(allsum_status status) {
  switch (status) {
    case ALLSUM_OK:
      return NCCL_SUCCESS;
    case ALLSUM_ERROR_ARGUMENT:
      return NCCL_INVALID_ARGUMENT;
    case ALLSUM_ERROR_CUDA:
      return NCCL_CUDA_ERROR;
    case ALLSUM_ERROR_MISMATCH:
    case ALLSUM_ERROR_OVERLAP:
      return NCCL_INVALID_USAGE;
    case ALLSUM_ERROR_TIMEOUT:
    case ALLSUM_ERROR_ABORTED:
    case ALLSUM_ERROR_RANK_LOST:
      return NCCL_REMOTE_ERROR;
    default:
      return NCCL_SYSTEM_ERROR;
  }
}

// The thread's last-error text.
#pragma once

#include "allsum.h"

enum { ALLSUM_ERROR_TEXT_BYTES = 512 };

// The arguments may include allsum_last_error().
__attribute__((format(printf, 1, 2), cold)) void allsum_set_error(const char *format, ...);

// Appends errno's text.
__attribute__((format(printf, 1, 2), cold)) void allsum_set_os_error(const char *format, ...);

// Each sets the text and yields the status.
#define ALLSUM_FAIL(status, ...) (allsum_set_error(__VA_ARGS__), (status))
#define ALLSUM_REFUSE(...) ALLSUM_FAIL(ALLSUM_ERROR_ARGUMENT, __VA_ARGS__)
#define ALLSUM_FAIL_OS(...) (allsum_set_os_error(__VA_ARGS__), ALLSUM_ERROR_SYSTEM)

#define ALLSUM_TRY(call)                  \
  do {                                    \
    allsum_status tried = (call);         \
    if (tried != ALLSUM_OK) return tried; \
  } while (0)

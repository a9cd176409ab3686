// Sizes as text, in a form that a profile accepts.
#pragma once

#include <inttypes.h>
#include <stdio.h>

typedef struct {
  char text[32];
} size_text;

// Exact: in the largest unit that divides it.
static inline size_text size_as_text(uint64_t bytes) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
  size_text size = {"max"};
  if (bytes == UINT64_MAX) return size;
  int unit = 0;
  for (; unit < 3 && bytes && bytes % 1024 == 0; unit++) bytes /= 1024;
  (void)snprintf(size.text, sizeof size.text, "%" PRIu64 " %s", bytes, units[unit]);
  return size;
}

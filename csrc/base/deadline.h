// Polling on the host, against a deadline.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

typedef struct {
  uint64_t start_us;
  uint64_t limit_ms;
} allsum_deadline;

static inline uint64_t allsum_now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static inline allsum_deadline allsum_deadline_in(uint64_t limit_ms) {
  return (allsum_deadline){allsum_now_us(), limit_ms};
}

// Sleeps for a time that grows with the wait. False once the deadline has passed.
static inline bool allsum_back_off(allsum_deadline deadline) {
  uint64_t waited_us = allsum_now_us() - deadline.start_us;
  if (waited_us / 1000 >= deadline.limit_ms) return false;
  uint64_t pause_us = waited_us < 320000 ? 20 + waited_us / 16 : 20000;
  nanosleep(&(struct timespec){.tv_nsec = (long)pause_us * 1000}, NULL);
  return true;
}

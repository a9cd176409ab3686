// The arguments of the litmus kernels.
#pragma once

#include <stdint.h>

enum { WORDS = 64 };

typedef struct {
  uint32_t data[WORDS];
  uint32_t seen[WORDS];
  uint32_t flag;
} mailbox;

// Each kernel is correct unless it is told to make one of these mistakes.
typedef enum {
  NO_MISTAKE,
  NO_RELEASE,
  NO_ACQUIRE,
  NO_BARRIER,
  NO_WAIT,
} mistake;

typedef struct {
  mailbox *mine, *theirs;
  mistake omitted;
} litmus_args;

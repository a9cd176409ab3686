// Random sequences of calls, with random skew, each verified on the device.
#ifndef ALLSUM_TESTS_SOAK_SOAK_H
#define ALLSUM_TESTS_SOAK_SOAK_H

#include "tools/rig/ranks.h"

typedef struct {
  uint64_t seed;
  uint64_t calls;
  size_t kinds;       // of call, drawn at the start
  size_t most_bytes;  // of one input
  bool shows_progress;
} soak_options;

// Collective. False, after saying why on stderr, if a result was wrong or the communicator failed.
bool soak(rig_rank *self, allsum_comm *comm, soak_options options);

#endif  // ALLSUM_TESTS_SOAK_SOAK_H

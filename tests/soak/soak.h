// Random programs that use every freedom of the contract, with each result verified on the device.
#pragma once

#include "support/launcher/ranks.h"

// A round makes communicators, calls them, and ends them in one of several ways.
typedef struct {
  uint64_t seed;
  uint64_t calls;        // in all, not counting skipped ones
  uint64_t round_calls;  // in the longest rounds
  size_t cases;          // different calls, in such a round
  size_t most_bytes;     // of one input
  size_t most_comms;     // at once, up to 8
  allsum_config config;
  bool shows_progress;
} soak_options;

typedef enum { SOAK_SMALL_GPUS, SOAK_LARGER_GPUS, SOAK_ONE_SHARED_GPU, SOAK_MACHINES } soak_machine;

// On the simulator, describes the machine of later runs. The first is the simulator's default.
void soak_use_machine(soak_machine machine);

// Collective. If anything goes wrong, it says what on stderr and ends the process as a failure.
void soak(job_rank *self, soak_options options);

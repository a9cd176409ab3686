// Times every method on this machine, with the same graph timing as the benchmark.
#pragma once

#include "tools/cli/sweep.h"

typedef struct {
  char machine[128];
  size_t workspace_bytes;
  sweep sweeps[ALLSUM_WORKLOADS];
} measurement;

// Starts the ranks, and prints their progress; with `verbose`, every time. False if they failed.
bool measure(int ranks, size_t max_tokens, bool verbose, measurement *result);

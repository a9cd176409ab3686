// Times every method on this machine, in the way of the benchmark.
#ifndef ALLSUM_CLI_MEASURE_H
#define ALLSUM_CLI_MEASURE_H

#include "tools/cli/ladder.h"

typedef struct {
  char machine[128];
  size_t workspace_bytes;
  ladder works[ALLSUM_WORKLOADS];
} measurement;

// Starts the ranks, and prints their progress; with `verbose`, every time. False if they failed.
bool measure(int ranks, size_t most_tokens, bool verbose, measurement *result);

#endif  // ALLSUM_CLI_MEASURE_H

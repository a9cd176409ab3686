// The times of each method over a ladder of sizes, and the rules that follow from them.
#ifndef ALLSUM_CLI_LADDER_H
#define ALLSUM_CLI_LADDER_H

#include "tools/cli/workload.h"

enum { LADDER_MOST_RUNGS = 40 };

typedef struct {
  uint64_t bytes;
  double us[WORKLOAD_METHODS];  // INFINITY where not timed
} ladder_rung;

// Sizes rise.
typedef struct {
  int count;
  ladder_rung rungs[LADDER_MOST_RUNGS];
} ladder;

// An index into workload_methods.
int ladder_fastest(const ladder_rung *rung);

// Keeps a method while it is within 2% of the fastest, so that noise makes no rules, and switches
// where the two methods' lines cross.
void ladder_to_rules(const ladder *times, allsum_rule rules[ALLSUM_RULES]);

#endif  // ALLSUM_CLI_LADDER_H

// The times of each method over a sweep of sizes, and the rules that follow from them.
#pragma once

#include "tools/cli/runner.h"

enum { SWEEP_MAX_POINTS = 40 };

typedef struct {
  uint64_t bytes;
  double us[METHOD_COUNT];  // INFINITY where not timed
} sweep_point;

// Sizes rise.
typedef struct {
  int count;
  sweep_point points[SWEEP_MAX_POINTS];
} sweep;

// An index into all_methods.
int sweep_fastest(const sweep_point *point);

// Keeps a method while it is within 2% of the fastest, so that noise makes no rules, and switches
// where the two methods' lines cross.
void sweep_to_rules(const sweep *times, allsum_rule rules[ALLSUM_RULES]);

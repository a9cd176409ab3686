#include "tools/cli/ladder.h"

#include <math.h>
#include <string.h>

int ladder_fastest(const ladder_rung *rung) {
  int fastest = 0;
  for (int method = 1; method < WORKLOAD_METHODS; method++) {
    if (rung->us[method] < rung->us[fastest]) fastest = method;
  }
  return fastest;
}

// In whole KiB, from `below` to just short of `above`.
static uint64_t crossing(const ladder_rung *below, const ladder_rung *above, int from, int to) {
  double lead = below->us[to] - below->us[from];
  double lag = above->us[from] - above->us[to];
  if (lead <= 0 || !isfinite(lead + lag)) return below->bytes;
  double gap = (double)(above->bytes - below->bytes - 1);
  return below->bytes + (uint64_t)(gap * lead / (lead + lag)) / 1024 * 1024;
}

// False if that takes too many rules.
static bool make_rules(const ladder *times, double margin, allsum_rule rules[ALLSUM_RULES]) {
  memset(rules, 0, ALLSUM_RULES * sizeof *rules);
  int count = 0;
  int held = ladder_fastest(times->rungs);
  for (const ladder_rung *rung = times->rungs + 1; rung < times->rungs + times->count; rung++) {
    int fastest = ladder_fastest(rung);
    if (rung->us[held] <= rung->us[fastest] * (1 + margin)) continue;
    if (count == ALLSUM_RULES - 1) return false;
    rules[count++] = (allsum_rule){crossing(rung - 1, rung, held, fastest), workload_methods[held]};
    held = fastest;
  }
  rules[count] = (allsum_rule){UINT64_MAX, workload_methods[held]};
  return true;
}

void ladder_to_rules(const ladder *times, allsum_rule rules[ALLSUM_RULES]) {
  double margin = 0.02;
  while (!make_rules(times, margin, rules)) margin *= 2;
}

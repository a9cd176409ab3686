#include "tools/cli/sweep.h"

#include <math.h>
#include <string.h>

int sweep_fastest(const sweep_point *point) {
  int fastest = 0;
  for (int method = 1; method < METHOD_COUNT; method++) {
    if (point->us[method] < point->us[fastest]) fastest = method;
  }
  return fastest;
}

// The size at which the two methods' times are equal, by linear interpolation. It is in whole KiB,
// and less than that of `above`.
static uint64_t crossing(const sweep_point *below, const sweep_point *above, int from, int to) {
  double gain = below->us[to] - below->us[from];
  double loss = above->us[from] - above->us[to];
  if (gain <= 0 || !isfinite(gain + loss)) return below->bytes;
  double gap = (double)(above->bytes - below->bytes - 1);
  return below->bytes + (uint64_t)(gap * gain / (gain + loss)) / 1024 * 1024;
}

// False if that takes too many rules.
static bool make_rules(const sweep *times, double margin, allsum_rule rules[ALLSUM_RULES]) {
  memset(rules, 0, ALLSUM_RULES * sizeof *rules);
  int count = 0;
  int current = sweep_fastest(times->points);
  for (const sweep_point *point = times->points + 1; point < times->points + times->count;
       point++) {
    int fastest = sweep_fastest(point);
    if (point->us[current] <= point->us[fastest] * (1 + margin)) continue;
    if (count == ALLSUM_RULES - 1) return false;
    rules[count++] =
        (allsum_rule){crossing(point - 1, point, current, fastest), all_methods[current]};
    current = fastest;
  }
  rules[count] = (allsum_rule){UINT64_MAX, all_methods[current]};
  return true;
}

void sweep_to_rules(const sweep *times, allsum_rule rules[ALLSUM_RULES]) {
  double margin = 0.02;
  while (!make_rules(times, margin, rules)) margin *= 2;
}

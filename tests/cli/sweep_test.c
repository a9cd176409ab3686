#include "tools/cli/sweep.h"

#include <math.h>

#include "tests/gtest_adapter/test.h"

enum { STEP = 64 << 10 };

// Only the first two methods were timed.
static void add_point(sweep *times, double first_us, double second_us) {
  times->points[times->count] =
      (sweep_point){(uint64_t)(times->count + 1) * STEP,
                    {first_us, second_us, INFINITY, INFINITY, INFINITY, INFINITY}};
  times->count++;
}

TEST(rules, switch_where_the_lines_cross) {
  sweep times = {0};
  allsum_rule rules[ALLSUM_RULES];
  add_point(&times, 2, 3);
  add_point(&times, 7, 4);
  sweep_to_rules(&times, rules);
  CHECK(rules[0].up_to_bytes == STEP + STEP / 4 - 1024);
  CHECK(rules[0].method.algorithm == ALLSUM_ONE_SHOT);
  CHECK(rules[1].up_to_bytes == UINT64_MAX && rules[1].method.algorithm == ALLSUM_TWO_SHOT);
}

TEST(rules, leave_a_method_at_its_last_timed_size) {
  sweep times = {0};
  allsum_rule rules[ALLSUM_RULES];
  add_point(&times, 2, 3);
  add_point(&times, INFINITY, 4);
  sweep_to_rules(&times, rules);
  CHECK(rules[0].up_to_bytes == STEP && rules[1].up_to_bytes == UINT64_MAX);
}

// The two methods take turns to win by `noise`.
static int count_rules(double noise) {
  sweep times = {0};
  allsum_rule rules[ALLSUM_RULES];
  while (times.count < SWEEP_MAX_POINTS)
    add_point(&times, 1, times.count % 2 ? 1 - noise : 1 + noise);
  sweep_to_rules(&times, rules);
  for (int i = 0; i < ALLSUM_RULES; i++) {
    if (rules[i].up_to_bytes == UINT64_MAX) return i + 1;
  }
  return 0;
}

TEST(rules, ignore_small_noise) { CHECK(count_rules(0.01) == 1); }

TEST(rules, fit_a_profile_under_any_noise) { CHECK(count_rules(0.3) > 0); }

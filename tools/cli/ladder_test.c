#include "tools/cli/ladder.h"

#include <math.h>

#include "tests/gtest_adapter/test.h"

enum { STEP = 64 << 10 };

// Only the first two methods were timed.
static void add_rung(ladder *times, double first_us, double second_us) {
  times->rungs[times->count] =
      (ladder_rung){(uint64_t)(times->count + 1) * STEP,
                    {first_us, second_us, INFINITY, INFINITY, INFINITY, INFINITY}};
  times->count++;
}

TEST(rules, switch_where_the_lines_cross) {
  ladder times = {0};
  allsum_rule rules[ALLSUM_RULES];
  add_rung(&times, 2, 3);
  add_rung(&times, 7, 4);
  ladder_to_rules(&times, rules);
  CHECK(rules[0].up_to_bytes == STEP + STEP / 4 - 1024);
  CHECK(rules[0].method.algorithm == ALLSUM_ONE_SHOT);
  CHECK(rules[1].up_to_bytes == UINT64_MAX && rules[1].method.algorithm == ALLSUM_TWO_SHOT);
}

TEST(rules, leave_a_method_at_its_last_timed_size) {
  ladder times = {0};
  allsum_rule rules[ALLSUM_RULES];
  add_rung(&times, 2, 3);
  add_rung(&times, INFINITY, 4);
  ladder_to_rules(&times, rules);
  CHECK(rules[0].up_to_bytes == STEP && rules[1].up_to_bytes == UINT64_MAX);
}

// The two methods take turns to win by `noise`.
static int count_rules(double noise) {
  ladder times = {0};
  allsum_rule rules[ALLSUM_RULES];
  while (times.count < LADDER_MOST_RUNGS)
    add_rung(&times, 1, times.count % 2 ? 1 - noise : 1 + noise);
  ladder_to_rules(&times, rules);
  for (int i = 0; i < ALLSUM_RULES; i++) {
    if (rules[i].up_to_bytes == UINT64_MAX) return i + 1;
  }
  return 0;
}

TEST(rules, ignore_small_noise) { CHECK(count_rules(0.01) == 1); }

TEST(rules, fit_a_profile_under_any_noise) { CHECK(count_rules(0.3) > 0); }

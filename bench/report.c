#include "bench/report.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "bench/options.h"

enum { MAX_COLUMNS = 256, MIN_WIDTH = 8 };

// ---- Comparisons --------------------------------------------------------------------------------

static bool starts_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

static bool is_peer(const char *impl) {
  return bench_find_name(bench_impl_names, impl) >= BENCH_NCCL;
}

static bool is_registered(const char *impl) {
  return strstr(impl, "_zero_copy") || strcmp(impl, "nccl_symmetric") == 0 ||
         strcmp(impl, "vllm") == 0;
}

// A rival is a contender's name, or one of these groups.
static const char fastest_peer[] = "the fastest peer";
static const char best_forced[] = "its best forced setting";
static const char best_forced_zero_copy[] = "the same, zero copy";

static bool belongs_to(const char *impl, const char *rival) {
  if (rival == fastest_peer) return is_peer(impl);
  if (rival != best_forced && rival != best_forced_zero_copy) return strcmp(impl, rival) == 0;
  return strstr(impl, "_shot_") && !strchr(impl, '@') &&
         is_registered(impl) == (rival == best_forced_zero_copy);
}

typedef struct {
  double ratio;  // the rival's time over allsum's; 0 if either is missing
  const char *impl;
} speed_up;

// With `zero_copy`, allsum may use registered buffers against a rival that does.
static speed_up least_speed_up(const bench_results *results, const bench_shape *shape,
                               const char *rival, bool zero_copy) {
  double plain_us = bench_find_us(results, shape, "allsum");
  double registered_us = zero_copy ? bench_find_us(results, shape, "allsum_zero_copy") : 0;
  speed_up least = {0, ""};
  for (const bench_row *row = results->rows; row < results->rows + results->count; row++) {
    if (!bench_same_shape(&row->shape, shape) || !belongs_to(row->impl, rival)) continue;
    double us = plain_us;
    bool must_register = us == 0 || starts_with(row->impl, "allsum_zero_copy");
    if (is_registered(row->impl) && registered_us > 0 && (must_register || registered_us < us)) {
      us = registered_us;
    }
    if (us > 0 && (least.ratio == 0 || row->us / us < least.ratio)) {
      least = (speed_up){row->us / us, row->impl};
    }
  }
  return least;
}

static bool first_of_its_shape(const bench_results *results, const bench_row *row) {
  for (const bench_row *earlier = results->rows; earlier < row; earlier++) {
    if (bench_same_shape(&earlier->shape, &row->shape)) return false;
  }
  return true;
}

typedef struct {
  int count;
  const char *at[MAX_COLUMNS];
} name_set;

static void add_name(name_set *names, const char *name) {
  for (int i = 0; i < names->count; i++) {
    if (strcmp(names->at[i], name) == 0) return;
  }
  if (names->count < MAX_COLUMNS) names->at[names->count++] = name;
}

// ---- Tables -------------------------------------------------------------------------------------

static int width_of(const char *name) {
  return strlen(name) > MIN_WIDTH ? (int)strlen(name) : MIN_WIDTH;
}

// As nccl-tests defines it: the bytes that each rank must send, over the time.
static double bus_gb_per_s(const bench_shape *shape, double us) {
  double bytes = (double)shape->tokens * shape->hidden * (shape->dtype == ALLSUM_FLOAT32 ? 4 : 2);
  return us > 0 ? 2e-3 * bytes * (shape->ranks - 1) / shape->ranks / us : 0;
}

static void print_cell(int width, int decimals, double value) {
  if (value > 0) {
    printf(" %*.*f", width, decimals, value);
  } else {
    printf(" %*s", width, "-");
  }
}

static void print_line(const bench_results *results, const bench_shape *shape,
                       const name_set *columns) {
  printf("%6d %6d", shape->hidden, shape->tokens);
  for (int i = 0; i < columns->count; i++) {
    print_cell(width_of(columns->at[i]), 2, bench_find_us(results, shape, columns->at[i]));
  }
  speed_up lead = least_speed_up(results, shape, fastest_peer, true);
  print_cell(9, 1, bus_gb_per_s(shape, bench_find_us(results, shape, "allsum")));
  print_cell(9, 2, lead.ratio);
  printf("%s%s\n", lead.ratio > 0 ? " " : "", lead.impl);
}

static bool same_table(const bench_shape *a, const bench_shape *b) {
  return a->ranks == b->ranks && a->norm == b->norm && a->dtype == b->dtype;
}

static void print_table(const bench_results *results, const bench_shape *table) {
  const bench_row *end = results->rows + results->count;
  name_set columns = {0};
  name_set machines = {0};
  for (const bench_row *row = results->rows; row < end; row++) {
    if (!same_table(&row->shape, table)) continue;
    add_name(&columns, row->impl);
    add_name(&machines, row->machine);
  }
  if (columns.count == 0) return;
  printf("\n%s, %s, %d ranks, microseconds", bench_op_names[table->norm],
         bench_dtype_names[table->dtype - 1], table->ranks);
  for (int i = 0; i < machines.count; i++) printf(", %s", machines.at[i]);
  printf("\nhidden tokens");
  for (int i = 0; i < columns.count; i++) printf(" %*s", width_of(columns.at[i]), columns.at[i]);
  printf("  bus GB/s  speed-up over\n");
  for (const bench_row *row = results->rows; row < end; row++) {
    if (same_table(&row->shape, table) && first_of_its_shape(results, row)) {
      print_line(results, &row->shape, &columns);
    }
  }
}

void bench_print_tables(const bench_results *results, int ranks) {
  for (allsum_dtype dtype = ALLSUM_FLOAT16; dtype <= ALLSUM_FLOAT32; dtype++) {
    print_table(results, &(bench_shape){.norm = false, .ranks = ranks, .dtype = dtype});
    print_table(results, &(bench_shape){.norm = true, .ranks = ranks, .dtype = dtype});
  }
}

// ---- Summary ------------------------------------------------------------------------------------

enum { PLAIN = 1, FUSED = 2 };

typedef struct {
  const char *work;
  int ops;
  int min_tokens;
  int max_tokens;
  int hidden;  // 0 for any
  const char *rival;
  double mean_goal;
  double worst_goal;
} speed_target;

static const speed_target targets[] = {
    {"Fused, 1-64 tokens of 4096", FUSED, 1, 64, 4096, "nccl", 3, 0},
    {"Fused, 1-256 tokens", FUSED, 1, 256, 0, "flashinfer", 2, 1.3},
    {"Fused, 1-256 tokens", FUSED, 1, 256, 0, "nccl", 4, 0},
    {"Fused, 1-256 tokens", FUSED, 1, 256, 0, "nccl_symmetric", 3, 0},
    {"Fused, 1-256 tokens", FUSED, 1, 256, 0, fastest_peer, 1.7, 0},
    {"Plain, 1-256 tokens", PLAIN, 1, 256, 0, fastest_peer, 1.25, 0},
    {"Fused, 512-8192 tokens", FUSED, 512, 8192, 0, fastest_peer, 1.4, 0},
    {"Plain, 512-8192 tokens", PLAIN, 512, 8192, 0, fastest_peer, 1, 0},
    {"Any shape", PLAIN | FUSED, 1, INT_MAX, 0, fastest_peer, 0, 0.95},
    {"Any shape", PLAIN | FUSED, 1, INT_MAX, 0, best_forced, 0, 1 / 1.05},
    {"Any shape", PLAIN | FUSED, 1, INT_MAX, 0, best_forced_zero_copy, 0, 1 / 1.05},
};

typedef struct {
  int shapes;
  double mean;  // geometric
  speed_up worst;
  bench_shape worst_shape;
} target_standing;

static bool covers(const speed_target *target, const bench_shape *shape) {
  return (target->ops & (shape->norm ? FUSED : PLAIN)) && shape->tokens >= target->min_tokens &&
         shape->tokens <= target->max_tokens &&
         (!target->hidden || shape->hidden == target->hidden);
}

static target_standing standing_of(const bench_results *results, const speed_target *target,
                                   bool zero_copy) {
  target_standing standing = {0};
  double logs = 0;
  for (const bench_row *row = results->rows; row < results->rows + results->count; row++) {
    if (!covers(target, &row->shape) || !first_of_its_shape(results, row)) continue;
    speed_up lead = least_speed_up(results, &row->shape, target->rival, zero_copy);
    if (lead.ratio == 0) continue;
    logs += log(lead.ratio);
    standing.mean = exp(logs / ++standing.shapes);
    if (standing.shapes > 1 && lead.ratio >= standing.worst.ratio) continue;
    standing.worst = lead;
    standing.worst_shape = row->shape;
  }
  return standing;
}

static void print_standing(const bench_results *results, const speed_target *target) {
  target_standing best = standing_of(results, target, true);
  if (best.shapes == 0) return;
  target_standing unregistered = standing_of(results, target, false);
  bool has_goal = target->mean_goal > 0 || target->worst_goal > 0;
  bool met = best.mean >= target->mean_goal && best.worst.ratio >= target->worst_goal;
  printf("%-26s %-24s %6d", target->work, target->rival, best.shapes);
  print_cell(6, 2, best.mean);
  print_cell(5, 2, target->mean_goal);
  print_cell(6, 2, best.worst.ratio);
  print_cell(5, 2, target->worst_goal);
  printf(" %-6s", !has_goal ? "" : met ? "met" : "MISSED");
  print_cell(6, 2, unregistered.mean);
  print_cell(6, 2, unregistered.worst.ratio);
  const bench_shape *shape = &best.worst_shape;
  printf("  %s, %d ranks, %d x %d %s, %s\n", bench_op_names[shape->norm], shape->ranks,
         shape->tokens, shape->hidden, bench_dtype_names[shape->dtype - 1], best.worst.impl);
}

void bench_print_summary(const bench_results *results) {
  printf("\n%-91s%s\n", "Speed-up of allsum: geometric mean and worst shape", "no zero copy");
  printf("%-26s %-24s %6s %6s %5s %6s %5s %6s %6s %6s  %s\n", "work", "against", "shapes", "mean",
         "goal", "worst", "goal", "", "mean", "worst", "worst at");
  for (size_t i = 0; i < sizeof targets / sizeof *targets; i++)
    print_standing(results, &targets[i]);

  name_set builds = {0};
  for (const bench_row *row = results->rows; row < results->rows + results->count; row++) {
    if (strchr(row->impl, '@')) add_name(&builds, row->impl);
  }
  for (int i = 0; i < builds.count; i++) {
    print_standing(results, &(speed_target){"Fused", FUSED, 1, INT_MAX, 0, builds.at[i], 0, 0});
    print_standing(results, &(speed_target){"Plain", PLAIN, 1, INT_MAX, 0, builds.at[i], 0, 0});
  }
}

#include "bench/summary.h"

#include <math.h>
#include <string.h>

#include "bench/compare.h"
#include "bench/options.h"
#include "bench/report.h"

enum { SMALL_BYTES = 256 << 10, WORK_WIDTH = 44 };

// A field left at zero admits any shape.
typedef struct {
  const char *op;  // NULL for both basic ops
  int min_tokens;
  int max_tokens;
  int hidden;
  int ranks;
  int max_bytes;
  bool host_memory;  // must match
} shape_range;

typedef struct {
  const char *work;
  shape_range shapes;
  const char *rival;
  double mean_goal;
  double worst_goal;
} speed_target;

static const speed_target basic_targets[] = {
    {"Fused, 1-64 tokens of 4096", {"rmsnorm", .max_tokens = 64, .hidden = 4096}, "nccl", 3, 0},
    {"Fused, 1-256 tokens", {"rmsnorm", .max_tokens = 256}, "flashinfer", 2, 1.3},
    {"Fused, 1-256 tokens", {"rmsnorm", .max_tokens = 256}, "nccl", 4, 0},
    {"Fused, 1-256 tokens", {"rmsnorm", .max_tokens = 256}, "nccl_symmetric", 3, 0},
    {"Fused, 1-256 tokens", {"rmsnorm", .max_tokens = 256}, bench_fastest_peer, 1.7, 0},
    {"Plain, 1-256 tokens", {"all_reduce", .max_tokens = 256}, bench_fastest_peer, 1.25, 0},
    {"Fused, 512-8192 tokens",
     {"rmsnorm", .min_tokens = 512, .max_tokens = 8192},
     bench_fastest_peer,
     1.4,
     0},
    {"Plain, 512-8192 tokens",
     {"all_reduce", .min_tokens = 512, .max_tokens = 8192},
     bench_fastest_peer,
     1,
     0},
    {"Any shape", {0}, bench_fastest_peer, 0, 0.95},
    {"Any shape", {0}, bench_best_forced, 0, 1 / 1.05},
    {"Any shape", {0}, bench_best_forced_zero_copy, 0, 1 / 1.05},
};

static const speed_target link_targets[] = {
    {"Host memory, all_reduce to 256 KiB",
     {"all_reduce", .max_bytes = SMALL_BYTES, .host_memory = true},
     "nccl",
     1.5,
     0},
    {"Host memory, all_reduce, any size", {"all_reduce", .host_memory = true}, "nccl", 0, 0},
    {"Host memory, all_reduce_fp8_wire",
     {"all_reduce_fp8_wire", .host_memory = true},
     bench_baseline,
     0,
     0},
    {"all_reduce_fp8_wire", {.op = "all_reduce_fp8_wire"}, bench_baseline, 0, 0},
};

typedef struct {
  int shapes;
  double mean;  // geometric
  bench_speed_up worst;
  bench_shape worst_shape;
} target_standing;

static bool covers(const shape_range *range, const bench_shape *shape) {
  return (range->op ? strcmp(range->op, shape->op->name) == 0 : bench_is_basic(shape->op)) &&
         shape->host_memory == range->host_memory && shape->tokens >= range->min_tokens &&
         (!range->max_tokens || shape->tokens <= range->max_tokens) &&
         (!range->hidden || shape->hidden == range->hidden) &&
         (!range->ranks || shape->ranks == range->ranks) &&
         (!range->max_bytes || bench_shape_bytes(shape) <= range->max_bytes);
}

static target_standing standing_of(const bench_results *results, const speed_target *target,
                                   bool zero_copy) {
  target_standing standing = {0};
  double logs = 0;
  for (const bench_row *row = results->rows; row < results->rows + results->count; row++) {
    if (!covers(&target->shapes, &row->shape) || !bench_first_of_its_shape(results, row)) continue;
    bench_speed_up lead = bench_least_speed_up(results, &row->shape, target->rival, zero_copy);
    if (lead.ratio == 0) continue;
    logs += log(lead.ratio);
    standing.mean = exp(logs / ++standing.shapes);
    if (standing.shapes > 1 && lead.ratio >= standing.worst.ratio) continue;
    standing.worst = lead;
    standing.worst_shape = row->shape;
  }
  return standing;
}

// False, and silent, if no shape of the target has both times.
static bool print_standing(const bench_results *results, const speed_target *target) {
  target_standing best = standing_of(results, target, true);
  if (best.shapes == 0) return false;
  target_standing unregistered = standing_of(results, target, false);
  bool has_goal = target->mean_goal > 0 || target->worst_goal > 0;
  bool met = best.mean >= target->mean_goal && best.worst.ratio >= target->worst_goal;
  printf("%-*s %-24s %6d", WORK_WIDTH, target->work, target->rival, best.shapes);
  bench_print_cell(6, 2, best.mean);
  bench_print_cell(5, 2, target->mean_goal);
  bench_print_cell(6, 2, best.worst.ratio);
  bench_print_cell(5, 2, target->worst_goal);
  printf(" %-6s", !has_goal ? "" : met ? "met" : "MISSED");
  bench_print_cell(6, 2, unregistered.mean);
  bench_print_cell(6, 2, unregistered.worst.ratio);
  const bench_shape *shape = &best.worst_shape;
  printf("  %s, %d ranks, %d x %d %s, %s\n", shape->op->name, shape->ranks, shape->tokens,
         shape->hidden, bench_dtype_names[shape->dtype - 1], best.worst.over);
  return true;
}

// Names the work after the target's op.
static bool print_op_standing(const bench_results *results, speed_target target) {
  char work[2 * WORK_WIDTH];
  (void)snprintf(work, sizeof work, "%s, %s", target.shapes.op, target.work);
  target.work = work;
  return print_standing(results, &target);
}

static void print_fusion(const bench_results *results, const bench_op *op) {
  speed_target target = {"1-256 tokens", {op->name, .max_tokens = 256}, "flashinfer", 2, 0};
  bool has_peer = print_op_standing(results, target);
  target.rival = "allsum_unfused";
  target.mean_goal = has_peer ? 0 : 1;
  print_op_standing(results, target);
}

static void print_sharded(const bench_results *results, const bench_op *op) {
  shape_range shapes = {op->name, .min_tokens = 2048, .max_tokens = 2048, .ranks = 8};
  print_op_standing(results,
                    (speed_target){"2048 tokens, 8 ranks", shapes, bench_baseline, 1.3, 0});
}

static void print_collective(const bench_results *results, const bench_op *op) {
  shape_range small = {op->name, .max_bytes = SMALL_BYTES};
  print_op_standing(results, (speed_target){"to 256 KiB", small, "nccl", 2, 0});
  print_op_standing(results, (speed_target){"any size", {.op = op->name}, "nccl", 0, 0.95});
}

static bool first_of_its_contender(const bench_results *results, const bench_row *row) {
  const bench_row *first = results->rows;
  while (strcmp(first->impl, row->impl) != 0) first++;
  return first == row;
}

static void print_other_builds(const bench_results *results) {
  for (const bench_row *row = results->rows; row < results->rows + results->count; row++) {
    if (!strchr(row->impl, '@') || !first_of_its_contender(results, row)) continue;
    print_standing(results, &(speed_target){"Fused", {.op = "rmsnorm"}, row->impl, 0, 0});
    print_standing(results, &(speed_target){"Plain", {.op = "all_reduce"}, row->impl, 0, 0});
  }
}

void bench_print_summary(const bench_results *results) {
  printf("\n%-*s%s\n", WORK_WIDTH + 65, "Speed-up of allsum: geometric mean and worst shape",
         "no zero copy");
  printf("%-*s %-24s %6s %6s %5s %6s %5s %6s %6s %6s  %s\n", WORK_WIDTH, "work", "against",
         "shapes", "mean", "goal", "worst", "goal", "", "mean", "worst", "worst at");
  for (size_t i = 0; i < sizeof basic_targets / sizeof *basic_targets; i++) {
    print_standing(results, &basic_targets[i]);
  }
  for (const bench_op *op = bench_ops; op < bench_ops + BENCH_OPS; op++) {
    if (bench_can_unfuse(op)) print_fusion(results, op);
    if (op->sharded) print_sharded(results, op);
    if (op->collective != BENCH_ALL_REDUCE) print_collective(results, op);
  }
  for (size_t i = 0; i < sizeof link_targets / sizeof *link_targets; i++) {
    print_standing(results, &link_targets[i]);
  }
  print_other_builds(results);
}

#include "bench/compare.h"

#include <string.h>

#include "bench/options.h"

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

const char bench_fastest_peer[] = "the fastest peer";
const char bench_best_forced[] = "its best forced setting";
const char bench_best_forced_zero_copy[] = "the same, zero copy";
const char bench_baseline[] = "its baseline";

static bool belongs_to(const char *impl, const char *rival) {
  if (rival == bench_fastest_peer) return is_peer(impl);
  if (rival != bench_best_forced && rival != bench_best_forced_zero_copy)
    return strcmp(impl, rival) == 0;
  return strstr(impl, "_shot_") && !strchr(impl, '@') &&
         is_registered(impl) == (rival == bench_best_forced_zero_copy);
}

static bench_speed_up over_baseline(const bench_results *results, const bench_shape *shape) {
  double us = bench_find_us(results, shape, "allsum");
  if (!shape->op->baseline || us == 0) return (bench_speed_up){0, ""};
  bench_shape baseline = *shape;
  baseline.op = bench_find_op(shape->op->baseline);
  return (bench_speed_up){bench_find_us(results, &baseline, "allsum") / us, baseline.op->name};
}

bench_speed_up bench_least_speed_up(const bench_results *results, const bench_shape *shape,
                                    const char *rival, bool zero_copy) {
  if (rival == bench_baseline) return over_baseline(results, shape);
  double plain_us = bench_find_us(results, shape, "allsum");
  double registered_us = zero_copy ? bench_find_us(results, shape, "allsum_zero_copy") : 0;
  bench_speed_up least = {0, ""};
  for (const bench_row *row = results->rows; row < results->rows + results->count; row++) {
    if (!bench_same_shape(&row->shape, shape) || !belongs_to(row->impl, rival)) continue;
    double us = plain_us;
    bool must_register = us == 0 || starts_with(row->impl, "allsum_zero_copy");
    if (is_registered(row->impl) && registered_us > 0 && (must_register || registered_us < us)) {
      us = registered_us;
    }
    if (us > 0 && (least.ratio == 0 || row->us / us < least.ratio)) {
      least = (bench_speed_up){row->us / us, row->impl};
    }
  }
  return least;
}

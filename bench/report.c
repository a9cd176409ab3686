#include "bench/report.h"

#include <string.h>

#include "bench/compare.h"
#include "bench/options.h"

enum { MAX_COLUMNS = 256, MIN_WIDTH = 8 };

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

static int width_of(const char *name) {
  return strlen(name) > MIN_WIDTH ? (int)strlen(name) : MIN_WIDTH;
}

// As nccl-tests defines it: the bytes that each rank must send, over the time.
static double bus_gb_per_s(const bench_shape *shape, double us) {
  if (us == 0 || shape->op->collective == BENCH_BARRIER) return 0;
  double others = (shape->ranks - 1.0) / shape->ranks;
  double share = bench_has_parts(shape->op) ? others : 1;
  if (shape->op->collective == BENCH_ALL_REDUCE) share = 2 * others;
  return 1e-3 * share * bench_shape_bytes(shape) / us;
}

// Over the peers if one ran, and else over allsum's other way to do the op.
static bench_speed_up lead_of(const bench_results *results, const bench_shape *shape) {
  bench_speed_up lead = bench_least_speed_up(results, shape, bench_fastest_peer, true);
  if (lead.ratio > 0) return lead;
  const char *rival = shape->op->baseline ? bench_baseline : "allsum_unfused";
  return bench_least_speed_up(results, shape, rival, false);
}

void bench_print_cell(int width, int decimals, double value) {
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
    bench_print_cell(width_of(columns->at[i]), 2, bench_find_us(results, shape, columns->at[i]));
  }
  bench_speed_up lead = lead_of(results, shape);
  bench_print_cell(9, 1, bus_gb_per_s(shape, bench_find_us(results, shape, "allsum")));
  bench_print_cell(9, 2, lead.ratio);
  printf("%s%s\n", lead.ratio > 0 ? " " : "", lead.over);
}

static bool same_table(const bench_shape *a, const bench_shape *b) {
  return a->ranks == b->ranks && a->op == b->op && a->dtype == b->dtype &&
         a->host_memory == b->host_memory;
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
  printf("\n%s, %s, %d ranks, microseconds", table->op->name, bench_dtype_names[table->dtype - 1],
         table->ranks);
  for (int i = 0; i < machines.count; i++) printf(", %s", machines.at[i]);
  printf("\nhidden tokens");
  for (int i = 0; i < columns.count; i++) printf(" %*s", width_of(columns.at[i]), columns.at[i]);
  printf("  bus GB/s  speed-up over\n");
  for (const bench_row *row = results->rows; row < end; row++) {
    if (same_table(&row->shape, table) && bench_first_of_its_shape(results, row)) {
      print_line(results, &row->shape, &columns);
    }
  }
}

void bench_print_tables(const bench_results *results, int ranks) {
  for (allsum_dtype dtype = ALLSUM_FLOAT16; dtype <= ALLSUM_FLOAT32; dtype++) {
    for (const bench_op *op = bench_ops; op < bench_ops + BENCH_OPS; op++) {
      bench_shape table = {.op = op, .ranks = ranks, .dtype = dtype};
      print_table(results, &table);
      table.host_memory = true;
      print_table(results, &table);
    }
  }
}

// The measured times: in memory that outlives the ranks, as CSV, and printed by bench/report.py.
#pragma once

#include <stdio.h>

#include "bench/runner/options.h"

enum { BENCH_NAME_BYTES = 64, BENCH_MACHINE_BYTES = 128, BENCH_MAX_ROWS = 1 << 16 };

typedef struct {
  const bench_op *op;
  int ranks;
  int tokens;
  int hidden;
  allsum_dtype dtype;
} bench_shape;

typedef struct {
  bench_shape shape;
  char impl[BENCH_NAME_BYTES];
  double us;
  double spread_us;
  char machine[BENCH_MACHINE_BYTES];
} bench_row;

typedef struct {
  FILE *csv;  // gets each row as it is added; may be NULL
  int count;
  bench_row rows[BENCH_MAX_ROWS];
} bench_results;

// False, after a message, if the file cannot be written.
bool bench_create_csv(bench_results *results, const char *path);

// False if there is no room.
bool bench_add_row(bench_results *results, const bench_row *row);

// 0 if there is no such row.
double bench_find_us(const bench_results *results, const bench_shape *shape, const char *impl);

// Prints the tables and the summary of CSV files. False, after a message, if it cannot.
bool bench_report_files(const bench_words *files);

// Prints the tables and the summary, or the rows as CSV if report.py cannot run.
void bench_report_results(const bench_results *results);

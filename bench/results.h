// The times of a run, in memory that outlives the ranks, and as CSV.
#ifndef ALLSUM_BENCH_RESULTS_H
#define ALLSUM_BENCH_RESULTS_H

#include <stdbool.h>
#include <stdio.h>

#include "bench/ops.h"

enum { BENCH_NAME_BYTES = 64, BENCH_MACHINE_BYTES = 128, BENCH_MAX_ROWS = 1 << 16 };

// A row's machine ends with this if the ranks exchanged through host memory.
#define BENCH_HOST_MEMORY_LABEL " through host memory"

typedef struct {
  const bench_op *op;
  int ranks;
  int tokens;
  int hidden;
  allsum_dtype dtype;
  bool host_memory;
} bench_shape;

typedef struct {
  bench_shape shape;
  char impl[BENCH_NAME_BYTES];
  double us;
  double spread_us;
  char machine[BENCH_MACHINE_BYTES];
} bench_row;

typedef struct {
  int count;
  bench_row rows[BENCH_MAX_ROWS];
} bench_results;

bool bench_same_shape(const bench_shape *a, const bench_shape *b);
bool bench_first_of_its_shape(const bench_results *results, const bench_row *row);
double bench_shape_bytes(const bench_shape *shape);

// Replaces an earlier row of the same shape and contender. False if there is no room.
bool bench_add_row(bench_results *results, const bench_row *row);

// 0 if there is no such row.
double bench_find_us(const bench_results *results, const bench_shape *shape, const char *impl);

// Writes the header. NULL, after a message, if it cannot.
FILE *bench_create_csv(const char *path);
void bench_write_row(FILE *csv, const bench_row *row);

// False, after a message, if the file is not such a CSV.
bool bench_read_csv(bench_results *results, const char *path);

#endif  // ALLSUM_BENCH_RESULTS_H

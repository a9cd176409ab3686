#include "bench/results.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "bench/options.h"

#define HEADER "op,impl,ranks,tokens,hidden,dtype,us,spread_us,gpu"
enum { OP, IMPL, RANKS, TOKENS, HIDDEN, DTYPE, US, SPREAD_US, GPU, COLUMNS };

bool bench_same_shape(const bench_shape *a, const bench_shape *b) {
  return a->tokens == b->tokens && a->hidden == b->hidden && a->ranks == b->ranks &&
         a->op == b->op && a->dtype == b->dtype && a->host_memory == b->host_memory;
}

bool bench_first_of_its_shape(const bench_results *results, const bench_row *row) {
  for (const bench_row *earlier = results->rows; earlier < row; earlier++) {
    if (bench_same_shape(&earlier->shape, &row->shape)) return false;
  }
  return true;
}

double bench_shape_bytes(const bench_shape *shape) {
  return (double)shape->tokens * shape->hidden * (shape->dtype == ALLSUM_FLOAT32 ? 4 : 2);
}

static int find_row(const bench_results *results, const bench_shape *shape, const char *impl) {
  int i = 0;
  for (; i < results->count; i++) {
    const bench_row *row = &results->rows[i];
    if (bench_same_shape(&row->shape, shape) && strcmp(row->impl, impl) == 0) break;
  }
  return i;
}

bool bench_add_row(bench_results *results, const bench_row *row) {
  int i = find_row(results, &row->shape, row->impl);
  if (i == BENCH_MAX_ROWS) return false;
  results->rows[i] = *row;
  if (i == results->count) results->count++;
  return true;
}

double bench_find_us(const bench_results *results, const bench_shape *shape, const char *impl) {
  int i = find_row(results, shape, impl);
  return i < results->count ? results->rows[i].us : 0;
}

FILE *bench_create_csv(const char *path) {
  FILE *csv = fopen(path, "w");
  if (csv && fputs(HEADER "\n", csv) >= 0 && fflush(csv) == 0) return csv;
  perror(path);
  if (csv) (void)fclose(csv);
  return NULL;
}

void bench_write_row(FILE *csv, const bench_row *row) {
  const bench_shape *shape = &row->shape;
  (void)fprintf(csv, "%s,%s,%d,%d,%d,%s,%.3f,%.3f,%s\n", shape->op->name, row->impl, shape->ranks,
                shape->tokens, shape->hidden, bench_dtype_names[shape->dtype - 1], row->us,
                row->spread_us, row->machine);
  if (fflush(csv) != 0) perror("writing the CSV file");
}

// -1 unless the whole text is a number from 0 to INT_MAX.
static double number_in(const char *text) {
  char *end = NULL;
  double number = strtod(text, &end);
  return end != text && !*end && number >= 0 && number <= INT_MAX ? number : -1;
}

static bool parse_row(char *line, bench_row *row) {
  const char *fields[COLUMNS];
  for (int column = 0; column < COLUMNS; column++) {
    if (!line) return false;
    fields[column] = strsep(&line, ",");
  }
  int dtype = bench_find_name(bench_dtype_names, fields[DTYPE]);
  row->shape = (bench_shape){
      bench_find_op(fields[OP]),      (int)number_in(fields[RANKS]),
      (int)number_in(fields[TOKENS]), (int)number_in(fields[HIDDEN]),
      (allsum_dtype)(dtype + 1),      strstr(fields[GPU], BENCH_HOST_MEMORY_LABEL) != NULL};
  row->us = number_in(fields[US]);
  row->spread_us = number_in(fields[SPREAD_US]);
  (void)snprintf(row->impl, sizeof row->impl, "%s", fields[IMPL]);
  (void)snprintf(row->machine, sizeof row->machine, "%s", fields[GPU]);
  return !line && row->shape.op && dtype >= 0 && row->shape.ranks > 0 && row->shape.tokens > 0 &&
         row->shape.hidden > 0 && row->us > 0 && row->spread_us >= 0;
}

bool bench_read_csv(bench_results *results, const char *path) {
  FILE *csv = fopen(path, "r");
  if (!csv) {
    perror(path);
    return false;
  }
  const char *problem = NULL;
  char line[512];
  int number = 0;
  while (!problem && fgets(line, sizeof line, csv)) {
    number++;
    line[strcspn(line, "\r\n")] = '\0';
    if (!line[0] || strcmp(line, HEADER) == 0) continue;
    bench_row row;
    if (!parse_row(line, &row)) {
      problem = "expected " HEADER;
    } else if (!bench_add_row(results, &row)) {
      problem = "too many rows";
    }
  }
  (void)fclose(csv);
  if (problem) (void)fprintf(stderr, "%s:%d: %s\n", path, number, problem);
  return !problem;
}

#include "bench/runner/results.h"

#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/program/program.h"

static bool write_rows(FILE *csv, const bench_row *rows, int count) {
  for (const bench_row *row = rows; row < rows + count; row++) {
    const bench_shape *shape = &row->shape;
    (void)fprintf(csv, "%s,%s,%d,%d,%d,%s,%.3f,%.3f,%s\n", shape->op->name, row->impl, shape->ranks,
                  shape->tokens, shape->hidden, bench_dtype_names[shape->dtype - 1], row->us,
                  row->spread_us, row->machine);
  }
  return fflush(csv) == 0 && !ferror(csv);
}

static bool write_csv(FILE *csv, const bench_results *results) {
  (void)fputs("op,impl,ranks,tokens,hidden,dtype,us,spread_us,gpu\n", csv);
  return write_rows(csv, results->rows, results->count);
}

bool bench_create_csv(bench_results *results, const char *path) {
  results->csv = fopen(path, "w");
  if (results->csv && write_csv(results->csv, results)) return true;
  perror(path);
  return false;
}

bool bench_add_row(bench_results *results, const bench_row *row) {
  if (results->csv && !write_rows(results->csv, row, 1)) perror("writing the CSV file");
  if (results->count == BENCH_MAX_ROWS) return false;
  results->rows[results->count++] = *row;
  return true;
}

double bench_find_us(const bench_results *results, const bench_shape *shape, const char *impl) {
  for (const bench_row *row = results->rows; row < results->rows + results->count; row++) {
    const bench_shape *at = &row->shape;
    if (at->op == shape->op && at->ranks == shape->ranks && at->tokens == shape->tokens &&
        at->hidden == shape->hidden && at->dtype == shape->dtype && strcmp(row->impl, impl) == 0) {
      return row->us;
    }
  }
  return 0;
}

bool bench_report_files(const bench_words *files) {
  char script[PATH_MAX];
  if (!program_find_file(REPORT_RUNFILE, script)) {
    (void)fputs("The tables need bench/report.py beside this program.\n", stderr);
    return false;
  }
  const char *command[2 + BENCH_MAX_LIST + 1] = {"python3", script};
  for (int i = 0; i < files->count; i++) command[2 + i] = files->at[i];
  (void)fflush(stdout);
  pid_t child = 0;
  int error = posix_spawnp(&child, command[0], NULL, NULL, (char *const *)command, environ);
  if (error) (void)fprintf(stderr, "The tables need python3: %s.\n", strerror(error));
  int status = 0;
  return !error && waitpid(child, &status, 0) == child && status == 0;
}

// The user's own CSV file may be a pipe or a terminal, so report.py reads a copy.
void bench_report_results(const bench_results *results) {
  char path[32];
  FILE *copy = tmpfile();
  if (copy) (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(copy));
  if (!copy || !write_csv(copy, results) || !bench_report_files(&(bench_words){1, {path}})) {
    printf("\nThe results follow as CSV, which bench/report.py turns into tables.\n");
    write_csv(stdout, results);
  }
  if (copy) (void)fclose(copy);
}

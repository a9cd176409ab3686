// The tables and the closing summary.
#ifndef ALLSUM_BENCH_REPORT_H
#define ALLSUM_BENCH_REPORT_H

#include "bench/results.h"

// One table for each operation and dtype at this number of ranks.
void bench_print_tables(const bench_results *results, int ranks);

// How allsum stands against each target, and against its own forced settings and other builds.
void bench_print_summary(const bench_results *results);

#endif  // ALLSUM_BENCH_REPORT_H

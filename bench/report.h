// The tables of times.
#ifndef ALLSUM_BENCH_REPORT_H
#define ALLSUM_BENCH_REPORT_H

#include "bench/results.h"

// One table for each operation and dtype at this number of ranks.
void bench_print_tables(const bench_results *results, int ranks);

// A space and the number, or a dash for 0.
void bench_print_cell(int width, int decimals, double value);

#endif  // ALLSUM_BENCH_REPORT_H

// The closing summary.
#ifndef ALLSUM_BENCH_SUMMARY_H
#define ALLSUM_BENCH_SUMMARY_H

#include "bench/results.h"

// How allsum stands against each target, and against its own forced settings and other builds.
void bench_print_summary(const bench_results *results);

#endif  // ALLSUM_BENCH_SUMMARY_H

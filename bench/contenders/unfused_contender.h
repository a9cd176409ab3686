// allsum's all-reduce with the norm, and the rest of a fusion in a kernel of its own.
#ifndef ALLSUM_BENCH_CONTENDERS_UNFUSED_CONTENDER_H
#define ALLSUM_BENCH_CONTENDERS_UNFUSED_CONTENDER_H

#include "bench/contender.h"

extern const bench_contender bench_allsum_unfused;

#endif  // ALLSUM_BENCH_CONTENDERS_UNFUSED_CONTENDER_H

// allsum's speed-up over a rival on one shape.
#ifndef ALLSUM_BENCH_COMPARE_H
#define ALLSUM_BENCH_COMPARE_H

#include "bench/results.h"

// A rival is a contender's name, or one of these.
extern const char bench_fastest_peer[];
extern const char bench_best_forced[];
extern const char bench_best_forced_zero_copy[];
extern const char bench_baseline[];  // allsum itself, on the op's baseline

typedef struct {
  double ratio;  // the rival's time over allsum's; 0 if either is missing
  const char *over;
} bench_speed_up;

// With `zero_copy`, allsum may use registered buffers against a rival that does.
bench_speed_up bench_least_speed_up(const bench_results *results, const bench_shape *shape,
                                    const char *rival, bool zero_copy);

#endif  // ALLSUM_BENCH_COMPARE_H

// A call's buffers, and its sizes for one shape.
#pragma once

#include "bench/contender.h"
#include "bench/runner/results.h"

// What a run's buffers must hold.
typedef struct {
  size_t tokens;
  size_t hidden;
  bool quantised;
  bool experts;
} bench_limits;

// The buffers last as long as the process.
bench_call bench_alloc_call(const bench_world *world, const bench_limits *limits);

// Stream-ordered. Gives the inputs the values that bench_verify expects, for the call's dtype.
void bench_fill_inputs(const bench_world *world, const bench_limits *limits,
                       const bench_call *call);

// Sets the op and the sizes, and the inputs that depend on them. False if the op has no such shape.
bool bench_shape_call(const bench_world *world, const bench_shape *shape, bench_call *call);

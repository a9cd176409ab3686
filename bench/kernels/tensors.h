// Random tensors, and the check of a result against them. Both run on the device.
#pragma once

#include "bench/kernels/args.h"

void bench_tensors_load(const bench_world *world);

// Both are stream-ordered.
void bench_fill(allsum_dtype dtype, void *tensor, size_t count, uint32_t seed);
void bench_fill_indices(const bench_call *call);

// Enough bytes for the scales of any op.
size_t bench_max_scales_bytes(size_t tokens, size_t hidden);

// Stream-ordered. Fills the call's outputs with NaN, so that no earlier result can pass.
void bench_poison_outputs(const bench_call *call);

// Collective and blocking. Whether `result` or the codes, and `residual_out` after a norm, are
// right on every rank. An all-reduce is checked in up to 256 rows. Unless `exchanged`, the sum is
// the rank's own input.
bool bench_verify(const bench_call *call, const void *result, bool exchanged);

// Makes the bench_world that a contender is given: a rank's SM budget, and shared buffers.
#pragma once

#include "bench/contender.h"
#include "support/timing/timing.h"

// Ends the process if ranks share a GPU without MPS.
bench_world bench_world_of(job_rank *self, int max_blocks, size_t max_bytes);

// Collective. Frees all that `share` has handed out.
void bench_unshare(const bench_world *world);

bool bench_has_pdl(const bench_world *world);

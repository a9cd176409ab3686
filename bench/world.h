// A rank's place in the run: its budget, its machine, and memory that it shares with the others.
#ifndef ALLSUM_BENCH_WORLD_H
#define ALLSUM_BENCH_WORLD_H

#include "bench/contender.h"
#include "support/launcher/ranks.h"

// Ends the process if ranks would take turns on a GPU, which makes every time meaningless.
bench_world bench_world_of(job_rank *self, int max_blocks, size_t max_bytes);

// Collective. Frees all that `share` has handed out.
void bench_unshare(const bench_world *world);

int bench_attribute(const bench_world *world, CUdevice_attribute attribute);
bool bench_has_pdl(const bench_world *world);

// Names the GPU and how the ranks are joined, in text with no comma.
void bench_describe_machine(const bench_world *world, char *text, size_t size);

// Prints a line and ends the process.
__attribute__((format(printf, 1, 2))) _Noreturn void bench_fail(const char *format, ...);

#endif  // ALLSUM_BENCH_WORLD_H

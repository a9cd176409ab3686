// Times a CUDA graph on all ranks at once, and describes the GPUs that it ran on.
#pragma once

#include "support/launcher/ranks.h"

enum { TIMING_MAX_REPLAYS = 15 };

typedef struct {
  double us;         // the median over replays of the slowest rank
  double spread_us;  // the slowest replay less the fastest
} timing;

// Collective. The time of one of the graph's `calls`. Destroys the graph.
timing timing_of_graph(job_rank *self, CUgraphExec graph, int calls, int replays);

// Sorts the samples.
timing timing_median(double *samples, int count);

// Ends the process if ranks share a GPU without MPS: they would take turns, and no time would mean
// anything.
void timing_require_concurrent_ranks(const job_rank *self);

int timing_gpu_attribute(const job_rank *self, CUdevice_attribute attribute);

// Names the GPUs and the link between them, in text with no comma.
void timing_describe_machine(const job_rank *self, char *text, size_t size);

// Tensors and calls for each kind of work in csrc/tuning/rules.h, and the check of their results.
// Messages are whole tokens of 4096 bf16 values.
#ifndef ALLSUM_CLI_WORKLOAD_H
#define ALLSUM_CLI_WORKLOAD_H

#include "csrc/tuning/rules.h"
#include "support/launcher/ranks.h"

enum {
  WORKLOAD_HIDDEN = 4096,
  WORKLOAD_TOKEN_BYTES = WORKLOAD_HIDDEN * sizeof(uint16_t),
  WORKLOAD_METHODS = 6,
};

// Every algorithm with every transfer.
extern const allsum_method workload_methods[WORKLOAD_METHODS];

typedef struct {
  int work;
  allsum_method method;  // zero for the automatic choice
  size_t tokens;
} workload_call;

typedef struct workload workload;

// Both are collective. The workload owns `comm`.
workload *workload_open(job_rank *self, allsum_comm *comm, size_t most_tokens);
void workload_close(workload *load);

// Local. False if the workspace is too small for the call.
bool workload_plan(const workload *load, workload_call call, allsum_plan *plan);

// Collective and stream-ordered.
void workload_enqueue(const workload *load, workload_call call);

// Collective and blocking. Makes the call, and ends the process with a message unless its last 256
// tokens equal the CPU reference bit for bit.
void workload_verify(workload *load, workload_call call);

#endif  // ALLSUM_CLI_WORKLOAD_H

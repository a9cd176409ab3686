// Makes and checks the calls of each workload in csrc/tuning/rules.h, on tensors of its own.
// Messages are whole tokens of 4096 bf16 values.
#pragma once

#include "csrc/tuning/rules.h"
#include "support/launcher/ranks.h"

enum {
  TOKEN_VALUES = 4096,
  TOKEN_BYTES = TOKEN_VALUES * sizeof(uint16_t),
  METHOD_COUNT = 6,
};

// Every algorithm with every transfer.
extern const allsum_method all_methods[METHOD_COUNT];

typedef struct {
  int workload;
  allsum_method method;  // zero for the automatic choice
  size_t tokens;
} call_spec;

typedef struct call_runner call_runner;

// Both are collective. The runner owns `comm`.
call_runner *runner_open(job_rank *self, allsum_comm *comm, size_t max_tokens);
void runner_close(call_runner *runner);

// Local. False if the workspace is too small for the call.
bool runner_plan(const call_runner *runner, call_spec call, allsum_plan *plan);

// Collective and stream-ordered.
void runner_enqueue(const call_runner *runner, call_spec call);

// Collective and blocking. Makes the call, and ends the process with a message unless its last 256
// tokens equal the CPU reference bit for bit.
void runner_verify(call_runner *runner, call_spec call);

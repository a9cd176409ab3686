// Tensors repeat after a few tokens, so the CPU reference is quick at any size.
#include "tools/cli/runner.h"

#include <stdio.h>
#include <stdlib.h>

#include "support/reference/reference.h"

// The period is prime, so that data misplaced by a power of two shows.
enum { PERIOD = 17, PERIOD_COUNT = PERIOD * TOKEN_VALUES, CHECKED_TOKENS = 256 };
enum { RESIDUAL_SEED = ALLSUM_MAX_RANKS, WEIGHT_SEED };

static const allsum_dtype dtype = ALLSUM_BFLOAT16;

const allsum_method all_methods[METHOD_COUNT] = {
    {ALLSUM_ONE_SHOT, ALLSUM_PUSH},        {ALLSUM_TWO_SHOT, ALLSUM_PUSH},
    {ALLSUM_ONE_SHOT, ALLSUM_PULL},        {ALLSUM_TWO_SHOT, ALLSUM_PULL},
    {ALLSUM_ONE_SHOT, ALLSUM_COPY_ENGINE}, {ALLSUM_TWO_SHOT, ALLSUM_COPY_ENGINE}};

typedef uint16_t pattern[PERIOD][TOKEN_VALUES];

struct call_runner {
  job_rank *self;
  allsum_comm *comm;
  struct {
    void *input, *output, *weight, *residual, *residual_out;
  } device;
  pattern inputs[ALLSUM_MAX_RANKS], weight, residual;
  pattern sum, normalised, residual_out;
  uint16_t found[CHECKED_TOKENS][TOKEN_VALUES];
};

static bool has_norm(int workload) { return workload & allsum_workload_of(true, false); }
static bool is_zero_copy(int workload) { return workload & allsum_workload_of(false, true); }

static void compute_reference(call_runner *runner) {
  const void *terms[ALLSUM_MAX_RANKS];
  for (int rank = 0; rank < runner->self->size; rank++) {
    terms[rank] = runner->inputs[rank];
    ref_fill_random(dtype, runner->inputs[rank], PERIOD_COUNT, (uint64_t)rank);
  }
  ref_sum(dtype, runner->self->size, terms, PERIOD_COUNT, runner->sum);
  ref_fill_random(dtype, runner->residual, PERIOD_COUNT, RESIDUAL_SEED);
  ref_fill_random(dtype, runner->weight, TOKEN_VALUES, WEIGHT_SEED);
  allsum_norm norm = ALLSUM_NORM_INIT;
  norm.weight = runner->weight;
  norm.residual = runner->residual;
  norm.residual_out = runner->residual_out;
  ref_norm(dtype, PERIOD, TOKEN_VALUES, runner->sum, &norm, runner->normalised);
}

static void repeat(const call_runner *runner, void *tensor, size_t bytes, const void *values) {
  for (size_t done = 0; done < bytes; done += sizeof(pattern)) {
    size_t part = bytes - done < sizeof(pattern) ? bytes - done : sizeof(pattern);
    CU_CHECK(MemcpyHtoDAsync, (CUdeviceptr)tensor + done, values, part, runner->self->stream);
  }
}

call_runner *runner_open(job_rank *self, allsum_comm *comm, size_t max_tokens) {
  call_runner *runner = calloc(1, sizeof *runner);
  if (!runner) abort();
  runner->self = self;
  runner->comm = comm;
  compute_reference(runner);

  size_t bytes = max_tokens * TOKEN_BYTES;
  ALLSUM_CHECK(allsum_mem_alloc(comm, bytes, &runner->device.input));
  ALLSUM_CHECK(allsum_mem_alloc(comm, bytes, &runner->device.output));
  runner->device.weight = gpu_alloc(TOKEN_BYTES);
  runner->device.residual = gpu_alloc(bytes);
  runner->device.residual_out = gpu_alloc(bytes);
  repeat(runner, runner->device.input, bytes, runner->inputs[self->rank]);
  repeat(runner, runner->device.weight, TOKEN_BYTES, runner->weight);
  repeat(runner, runner->device.residual, bytes, runner->residual);
  return runner;
}

void runner_close(call_runner *runner) {
  CU_CHECK(StreamSynchronize, runner->self->stream);
  ALLSUM_CHECK(allsum_comm_status(runner->comm, NULL));
  job_barrier(runner->self);
  ALLSUM_CHECK(allsum_comm_destroy(runner->comm));
  gpu_free(runner->device.weight);
  gpu_free(runner->device.residual);
  gpu_free(runner->device.residual_out);
  free(runner);
}

static allsum_args args_of(const call_runner *runner, call_spec call) {
  allsum_args args = ALLSUM_ARGS_INIT;
  args.dtype = dtype;
  args.algorithm = call.method.algorithm;
  args.transfer = call.method.transfer;
  args.flags = ALLSUM_PDL;
  if (is_zero_copy(call.workload)) {
    args.flags |= ALLSUM_ZERO_COPY | (has_norm(call.workload) ? 0 : ALLSUM_ZERO_COPY_OUTPUT);
  }
  args.tokens = call.tokens;
  args.hidden = TOKEN_VALUES;
  args.input = runner->device.input;
  args.output = runner->device.output;
  return args;
}

static allsum_norm norm_of(const call_runner *runner) {
  allsum_norm norm = ALLSUM_NORM_INIT;
  norm.weight = runner->device.weight;
  norm.residual = runner->device.residual;
  norm.residual_out = runner->device.residual_out;
  return norm;
}

bool runner_plan(const call_runner *runner, call_spec call, allsum_plan *plan) {
  allsum_args args = args_of(runner, call);
  allsum_norm norm = norm_of(runner);
  *plan = (allsum_plan)ALLSUM_PLAN_INIT;
  return allsum_plan_all_reduce(runner->comm, &args, has_norm(call.workload) ? &norm : NULL,
                                plan) == ALLSUM_OK;
}

void runner_enqueue(const call_runner *runner, call_spec call) {
  allsum_args args = args_of(runner, call);
  allsum_norm norm = norm_of(runner);
  if (has_norm(call.workload)) {
    ALLSUM_CHECK(allsum_all_reduce_norm(runner->comm, &args, &norm, runner->self->stream));
  } else {
    ALLSUM_CHECK(allsum_all_reduce(runner->comm, &args, runner->self->stream));
  }
}

static void compare(call_runner *runner, call_spec call, const void *tensor, pattern expected) {
  size_t first = call.tokens > CHECKED_TOKENS ? call.tokens - CHECKED_TOKENS : 0;
  gpu_download(runner->found, (const char *)tensor + first * TOKEN_BYTES,
               (call.tokens - first) * TOKEN_BYTES, runner->self->stream);
  for (size_t token = first; token < call.tokens; token++) {
    size_t column = ref_first_difference(dtype, runner->found[token - first],
                                         expected[token % PERIOD], TOKEN_VALUES);
    if (column == TOKEN_VALUES) continue;
    (void)fprintf(stderr, "Rank %d: %s by %s %s is wrong in token %zu of %zu, column %zu.\n",
                  runner->self->rank, allsum_workload_name(call.workload),
                  allsum_algorithm_name(call.method.algorithm),
                  allsum_transfer_name(call.method.transfer), token, call.tokens, column);
    job_fail();
  }
}

void runner_verify(call_runner *runner, call_spec call) {
  CUstream stream = runner->self->stream;
  size_t bytes = call.tokens * TOKEN_BYTES;
  // NaN, so that no earlier result can pass. Peers may write the output, hence the barrier.
  CU_CHECK(MemsetD8Async, (CUdeviceptr)runner->device.output, 0xFF, bytes, stream);
  CU_CHECK(MemsetD8Async, (CUdeviceptr)runner->device.residual_out, 0xFF, bytes, stream);
  CU_CHECK(StreamSynchronize, stream);
  job_barrier(runner->self);

  runner_enqueue(runner, call);
  CU_CHECK(StreamSynchronize, stream);
  ALLSUM_CHECK(allsum_comm_status(runner->comm, NULL));
  compare(runner, call, runner->device.output,
          has_norm(call.workload) ? runner->normalised : runner->sum);
  if (has_norm(call.workload))
    compare(runner, call, runner->device.residual_out, runner->residual_out);
}

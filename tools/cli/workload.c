// Tensors repeat after a few tokens, so the CPU reference is quick at any size.
#include "tools/cli/workload.h"

#include <stdio.h>
#include <stdlib.h>

#include "support/reference/reference.h"

// The period is prime, so that data misplaced by a power of two shows.
enum { PERIOD = 17, PERIOD_COUNT = PERIOD * WORKLOAD_HIDDEN, CHECKED_TOKENS = 256 };
enum { RESIDUAL_SEED = ALLSUM_MAX_RANKS, WEIGHT_SEED };

static const allsum_dtype dtype = ALLSUM_BFLOAT16;

const allsum_method workload_methods[WORKLOAD_METHODS] = {
    {ALLSUM_ONE_SHOT, ALLSUM_PUSH},        {ALLSUM_TWO_SHOT, ALLSUM_PUSH},
    {ALLSUM_ONE_SHOT, ALLSUM_PULL},        {ALLSUM_TWO_SHOT, ALLSUM_PULL},
    {ALLSUM_ONE_SHOT, ALLSUM_COPY_ENGINE}, {ALLSUM_TWO_SHOT, ALLSUM_COPY_ENGINE}};

typedef uint16_t pattern[PERIOD][WORKLOAD_HIDDEN];

struct workload {
  job_rank *self;
  allsum_comm *comm;
  struct {
    void *input, *output, *weight, *residual, *residual_out;
  } device;
  pattern inputs[ALLSUM_MAX_RANKS], weight, residual;
  pattern sum, normalised, residual_out;
  uint16_t found[CHECKED_TOKENS][WORKLOAD_HIDDEN];
};

static bool has_norm(int work) { return work & allsum_workload_of(true, false); }
static bool is_zero_copy(int work) { return work & allsum_workload_of(false, true); }

static void work_out_on_cpu(workload *load) {
  const void *terms[ALLSUM_MAX_RANKS];
  for (int rank = 0; rank < load->self->size; rank++) {
    terms[rank] = load->inputs[rank];
    ref_fill_random(dtype, load->inputs[rank], PERIOD_COUNT, (uint64_t)rank);
  }
  ref_sum(dtype, load->self->size, terms, PERIOD_COUNT, load->sum);
  ref_fill_random(dtype, load->residual, PERIOD_COUNT, RESIDUAL_SEED);
  ref_fill_random(dtype, load->weight, WORKLOAD_HIDDEN, WEIGHT_SEED);
  allsum_norm norm = ALLSUM_NORM_INIT;
  norm.weight = load->weight;
  norm.residual = load->residual;
  norm.residual_out = load->residual_out;
  ref_norm(dtype, PERIOD, WORKLOAD_HIDDEN, load->sum, &norm, load->normalised);
}

static void repeat(const workload *load, void *tensor, size_t bytes, const void *values) {
  for (size_t done = 0; done < bytes; done += sizeof(pattern)) {
    size_t part = bytes - done < sizeof(pattern) ? bytes - done : sizeof(pattern);
    CU_CHECK(MemcpyHtoDAsync, (CUdeviceptr)tensor + done, values, part, load->self->stream);
  }
}

workload *workload_open(job_rank *self, allsum_comm *comm, size_t most_tokens) {
  workload *load = calloc(1, sizeof *load);
  if (!load) abort();
  load->self = self;
  load->comm = comm;
  work_out_on_cpu(load);

  size_t bytes = most_tokens * WORKLOAD_TOKEN_BYTES;
  ALLSUM_CHECK(allsum_mem_alloc(comm, bytes, &load->device.input));
  ALLSUM_CHECK(allsum_mem_alloc(comm, bytes, &load->device.output));
  load->device.weight = gpu_alloc(WORKLOAD_TOKEN_BYTES);
  load->device.residual = gpu_alloc(bytes);
  load->device.residual_out = gpu_alloc(bytes);
  repeat(load, load->device.input, bytes, load->inputs[self->rank]);
  repeat(load, load->device.weight, WORKLOAD_TOKEN_BYTES, load->weight);
  repeat(load, load->device.residual, bytes, load->residual);
  return load;
}

void workload_close(workload *load) {
  CU_CHECK(StreamSynchronize, load->self->stream);
  ALLSUM_CHECK(allsum_comm_status(load->comm, NULL));
  job_barrier(load->self);
  ALLSUM_CHECK(allsum_comm_destroy(load->comm));
  gpu_free(load->device.weight);
  gpu_free(load->device.residual);
  gpu_free(load->device.residual_out);
  free(load);
}

static allsum_args args_of(const workload *load, workload_call call) {
  allsum_args args = ALLSUM_ARGS_INIT;
  args.dtype = dtype;
  args.algorithm = call.method.algorithm;
  args.transfer = call.method.transfer;
  args.flags = ALLSUM_PDL;
  if (is_zero_copy(call.work)) {
    args.flags |= ALLSUM_ZERO_COPY | (has_norm(call.work) ? 0 : ALLSUM_ZERO_COPY_OUTPUT);
  }
  args.tokens = call.tokens;
  args.hidden = WORKLOAD_HIDDEN;
  args.input = load->device.input;
  args.output = load->device.output;
  return args;
}

static allsum_norm norm_of(const workload *load) {
  allsum_norm norm = ALLSUM_NORM_INIT;
  norm.weight = load->device.weight;
  norm.residual = load->device.residual;
  norm.residual_out = load->device.residual_out;
  return norm;
}

bool workload_plan(const workload *load, workload_call call, allsum_plan *plan) {
  allsum_args args = args_of(load, call);
  allsum_norm norm = norm_of(load);
  *plan = (allsum_plan)ALLSUM_PLAN_INIT;
  return allsum_plan_all_reduce(load->comm, &args, has_norm(call.work) ? &norm : NULL, plan) ==
         ALLSUM_OK;
}

void workload_enqueue(const workload *load, workload_call call) {
  allsum_args args = args_of(load, call);
  allsum_norm norm = norm_of(load);
  if (has_norm(call.work)) {
    ALLSUM_CHECK(allsum_all_reduce_norm(load->comm, &args, &norm, load->self->stream));
  } else {
    ALLSUM_CHECK(allsum_all_reduce(load->comm, &args, load->self->stream));
  }
}

static void compare(workload *load, workload_call call, const void *tensor, pattern expected) {
  size_t first = call.tokens > CHECKED_TOKENS ? call.tokens - CHECKED_TOKENS : 0;
  gpu_download(load->found, (const char *)tensor + first * WORKLOAD_TOKEN_BYTES,
               (call.tokens - first) * WORKLOAD_TOKEN_BYTES, load->self->stream);
  for (size_t token = first; token < call.tokens; token++) {
    size_t column = ref_first_difference(dtype, load->found[token - first],
                                         expected[token % PERIOD], WORKLOAD_HIDDEN);
    if (column == WORKLOAD_HIDDEN) continue;
    (void)fprintf(stderr, "Rank %d: %s by %s %s is wrong in token %zu of %zu, column %zu.\n",
                  load->self->rank, allsum_workload_name(call.work),
                  allsum_algorithm_name(call.method.algorithm),
                  allsum_transfer_name(call.method.transfer), token, call.tokens, column);
    job_fail();
  }
}

void workload_verify(workload *load, workload_call call) {
  CUstream stream = load->self->stream;
  size_t bytes = call.tokens * WORKLOAD_TOKEN_BYTES;
  // NaN, so that no earlier result can pass. Peers may write the output, hence the barrier.
  CU_CHECK(MemsetD8Async, (CUdeviceptr)load->device.output, 0xFF, bytes, stream);
  CU_CHECK(MemsetD8Async, (CUdeviceptr)load->device.residual_out, 0xFF, bytes, stream);
  CU_CHECK(StreamSynchronize, stream);
  job_barrier(load->self);

  workload_enqueue(load, call);
  CU_CHECK(StreamSynchronize, stream);
  ALLSUM_CHECK(allsum_comm_status(load->comm, NULL));
  compare(load, call, load->device.output, has_norm(call.work) ? load->normalised : load->sum);
  if (has_norm(call.work)) compare(load, call, load->device.residual_out, load->residual_out);
}

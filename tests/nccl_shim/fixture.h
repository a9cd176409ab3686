// What the NCCL shim's tests share. They call it as any program calls NCCL, through nccl.h.
#pragma once

#include <nccl.h>

#include "tests/harness/harness.h"

#define CHECK_NCCL(call, wanted) check_nccl(call, wanted, #call, __FILE__, __LINE__)
#define NCCL(call) CHECK_NCCL(call, ncclSuccess)
void check_nccl(ncclResult_t got, ncclResult_t wanted, const char *call, const char *file,
                int line);

// ---- The back end: real_backend.c or fake_nccl.c ------------------------------------------------

void backend_before_ranks(void);
void backend_on_rank(void);

// ---- Ranks --------------------------------------------------------------------------------------

void on_nccl_ranks(int size, int victim, rank_body body);

#define NCCL_TEST(suite, name, size)                                    \
  static void suite##_##name##_rank(job_rank *self);                    \
  TEST(suite, name) { on_nccl_ranks(size, -1, suite##_##name##_rank); } \
  static void suite##_##name##_rank(job_rank *self)

// All collective.
ncclUniqueId shared_id(job_rank *self);
ncclComm_t connect_ranks(job_rank *self);
ncclComm_t start_without_blocking(job_rank *self);

// Polls until the state is no longer ncclInProgress, and returns it.
ncclResult_t final_state(ncclComm_t comm);

// Polls until the stream has finished. One that takes too long is aborted, and fails the test.
void finish(ncclComm_t comm, CUstream stream);

// ---- The NCCL shim's log ------------------------------------------------------------------------

// Everything that this rank writes to stderr between the two.
void start_recording_stderr(void);
const char *stop_recording_stderr(void);

// Destroys the communicator, whose counters must include `words`, such as "all_reduce 2/1".
void destroy_and_expect(ncclComm_t comm, const char *words);

// ---- Tensors of fp32 ----------------------------------------------------------------------------

// Element i is factor * (1 + i % 7), so that sums are exact in any order.
float *ramp(size_t count, float factor, CUstream stream);
void check_ramp(const float *tensor, size_t count, float factor, CUstream stream);

// An all-reduce of SMALL elements, in place.
enum { SMALL = 700 };
ncclResult_t enqueue_sum(ncclComm_t comm, float *tensor, CUstream stream);

// An all-reduce in place on the rank's stream, whose result is checked.
void check_sum(ncclComm_t comm, size_t count, CUstream stream);

// The same for a call that NCCL is to serve. The fake computes nothing, so there the tensor
// must be untouched.
void check_forwarded_sum(ncclComm_t comm, size_t count, CUstream stream);

// As much of NCCL's binary interface as the NCCL shim touches, so that building it needs no NCCL.
// The tests call it through the real nccl.h.
#pragma once

#include <stddef.h>

#include "allsum.h"

typedef struct ncclComm *nccl_comm;
typedef struct {
  char bytes[128];
} nccl_id;

typedef enum {
  NCCL_SUCCESS,
  NCCL_CUDA_ERROR,
  NCCL_SYSTEM_ERROR,
  NCCL_INTERNAL_ERROR,
  NCCL_INVALID_ARGUMENT,
  NCCL_INVALID_USAGE,
  NCCL_REMOTE_ERROR,
  NCCL_IN_PROGRESS,
} nccl_result;

typedef enum {
  NCCL_INT8,
  NCCL_UINT8,
  NCCL_INT32,
  NCCL_UINT32,
  NCCL_INT64,
  NCCL_UINT64,
  NCCL_FLOAT16,
  NCCL_FLOAT32,
  NCCL_FLOAT64,
  NCCL_BFLOAT16,
  NCCL_FLOAT8_E4M3,
  NCCL_FLOAT8_E5M2,
  NCCL_TYPES,
} nccl_type;

typedef enum { NCCL_SUM, NCCL_PROD, NCCL_MAX, NCCL_MIN, NCCL_AVG, NCCL_OPS } nccl_op;

enum { NCCL_NO_COLOR = -1, NCCL_SHRINK_ABORTS = 1 };

// The calls that the NCCL shim intercepts. A `config` is passed on unread.
nccl_result ncclCommInitRank(nccl_comm *comm, int size, nccl_id id, int rank);
nccl_result ncclCommInitRankConfig(nccl_comm *comm, int size, nccl_id id, int rank, void *config);
nccl_result ncclCommInitRankScalable(nccl_comm *comm, int size, int rank, int id_count,
                                     nccl_id *ids, void *config);
nccl_result ncclCommInitAll(nccl_comm *comms, int size, const int *devices);
nccl_result ncclCommSplit(nccl_comm handle, int color, int key, nccl_comm *child, void *config);
nccl_result ncclCommShrink(nccl_comm handle, int *excluded, int excluded_count, nccl_comm *child,
                           void *config, int flags);
nccl_result ncclCommDestroy(nccl_comm handle);
nccl_result ncclCommAbort(nccl_comm handle);
nccl_result ncclCommRevoke(nccl_comm handle, int flags);
nccl_result ncclCommGetAsyncError(nccl_comm handle, nccl_result *state);
const char *ncclGetLastError(nccl_comm handle);
nccl_result ncclGroupStart(void);
nccl_result ncclGroupEnd(void);
nccl_result ncclGroupSimulateEnd(void *estimate);
nccl_result ncclAllReduce(const void *input, void *output, size_t count, nccl_type type, nccl_op op,
                          nccl_comm handle, allsum_stream stream);
nccl_result ncclReduceScatter(const void *input, void *output, size_t count, nccl_type type,
                              nccl_op op, nccl_comm handle, allsum_stream stream);
nccl_result ncclAllGather(const void *input, void *output, size_t count, nccl_type type,
                          nccl_comm handle, allsum_stream stream);
nccl_result ncclAlltoAll(const void *input, void *output, size_t count, nccl_type type,
                         nccl_comm handle, allsum_stream stream);

// The calls that it makes but does not intercept.
nccl_result ncclCommCount(nccl_comm handle, int *size);
nccl_result ncclCommUserRank(nccl_comm handle, int *rank);
nccl_result ncclCommCuDevice(nccl_comm handle, int *device);

// The collectives that allsum may serve, and the choice between it and NCCL. That depends only on
// the type, the operation and the count, which NCCL requires to be the same on all ranks.
//
// Those with a root stay with NCCL, where a sender may run ahead; in allsum it would wait.
#include "csrc/nccl_shim/group.h"
#include "csrc/nccl_shim/real_nccl.h"

typedef struct {
  shim_collective collective;
  const void *input;
  void *output;
  size_t count;
  nccl_type type;
  nccl_op op;
  allsum_stream stream;
} request;

static const struct {
  size_t bytes;
  allsum_dtype reduced_as;  // 0 if allsum cannot
} types[NCCL_TYPES] = {[NCCL_INT8] = {1, 0},
                       [NCCL_UINT8] = {1, 0},
                       [NCCL_INT32] = {4, ALLSUM_INT32},
                       [NCCL_UINT32] = {4, 0},
                       [NCCL_INT64] = {8, ALLSUM_INT64},
                       [NCCL_UINT64] = {8, 0},
                       [NCCL_FLOAT16] = {2, ALLSUM_FLOAT16},
                       [NCCL_FLOAT32] = {4, ALLSUM_FLOAT32},
                       [NCCL_FLOAT64] = {8, 0},
                       [NCCL_BFLOAT16] = {2, ALLSUM_BFLOAT16},
                       [NCCL_FLOAT8_E4M3] = {1, 0},
                       [NCCL_FLOAT8_E5M2] = {1, 0}};

static const allsum_op ops[NCCL_OPS] = {[NCCL_SUM] = ALLSUM_SUM,
                                        [NCCL_PROD] = ALLSUM_PROD,
                                        [NCCL_MAX] = ALLSUM_MAX,
                                        [NCCL_MIN] = ALLSUM_MIN,
                                        [NCCL_AVG] = ALLSUM_AVG};

static bool reduces(const request *r) {
  return r->collective == SHIM_ALL_REDUCE || r->collective == SHIM_REDUCE_SCATTER;
}

static bool suits_allsum(const shim_comm *comm, const request *r) {
  if (!comm->allsum || comm->is_revoked || (unsigned)r->type >= NCCL_TYPES) return false;
  if (reduces(r) && ((unsigned)r->op >= NCCL_OPS || !types[r->type].reduced_as)) return false;
  size_t parts = r->collective == SHIM_ALL_REDUCE ? 1 : (size_t)comm->size;
  uint64_t limit = reduces(r) && comm->settings.is_batch_invariant ? UINT64_MAX : comm->serve_up_to;
  return r->count > 0 && r->count <= limit / (parts * types[r->type].bytes);
}

static nccl_result submit(shim_comm *comm, const shim_call *call) {
  return shim_is_in_group() ? shim_defer_call(comm, call) : shim_launch(comm, call);
}

static nccl_result serve(shim_comm *comm, const request *r) {
  shim_call call = {r->collective, ALLSUM_ARGS_INIT, r->stream};
  call.args.input = r->input;
  call.args.output = r->output;
  call.args.dtype = reduces(r) ? types[r->type].reduced_as : ALLSUM_BYTE;
  call.args.hidden = reduces(r) ? r->count : r->count * types[r->type].bytes;
  call.args.op = ops[r->op];
  return submit(comm, &call);
}

// Returns false if the call is left to NCCL.
static bool try_allsum(nccl_comm handle, request r, nccl_result *result) {
  shim_comm *comm = shim_acquire_initialised(handle);
  if (!comm) return false;
  *result = comm->init_error;
  bool is_taken = *result != NCCL_SUCCESS || suits_allsum(comm, &r);
  if (!is_taken) comm->forwarded[r.collective]++;
  if (is_taken && *result == NCCL_SUCCESS) *result = serve(comm, &r);
  shim_release(comm);
  return is_taken;
}

// If NCCL did nothing with a call, the peers may still have given theirs to allsum.
static nccl_result skip_if_not_run(nccl_comm handle, const request *r, nccl_result result) {
  if (r->count > 0 && !shim_is_error(result)) return result;
  shim_comm *comm = shim_acquire(handle);
  if (comm && comm->allsum)
    submit(comm, &(shim_call){.collective = SHIM_SKIP, .stream = r->stream});
  shim_release(comm);
  return result;
}

nccl_result ncclAllReduce(const void *input, void *output, size_t count, nccl_type type, nccl_op op,
                          nccl_comm handle, allsum_stream stream) {
  SHIM_REQUIRE(AllReduce);
  nccl_result result = NCCL_SUCCESS;
  request r = {SHIM_ALL_REDUCE, input, output, count, type, op, stream};
  if (try_allsum(handle, r, &result)) return result;
  return skip_if_not_run(handle, &r,
                         shim_nccl.AllReduce(input, output, count, type, op, handle, stream));
}

nccl_result ncclReduceScatter(const void *input, void *output, size_t count, nccl_type type,
                              nccl_op op, nccl_comm handle, allsum_stream stream) {
  SHIM_REQUIRE(ReduceScatter);
  nccl_result result = NCCL_SUCCESS;
  request r = {SHIM_REDUCE_SCATTER, input, output, count, type, op, stream};
  if (try_allsum(handle, r, &result)) return result;
  return skip_if_not_run(handle, &r,
                         shim_nccl.ReduceScatter(input, output, count, type, op, handle, stream));
}

nccl_result ncclAllGather(const void *input, void *output, size_t count, nccl_type type,
                          nccl_comm handle, allsum_stream stream) {
  SHIM_REQUIRE(AllGather);
  nccl_result result = NCCL_SUCCESS;
  request r = {SHIM_ALL_GATHER, input, output, count, type, NCCL_SUM, stream};
  if (try_allsum(handle, r, &result)) return result;
  return skip_if_not_run(handle, &r,
                         shim_nccl.AllGather(input, output, count, type, handle, stream));
}

nccl_result ncclAlltoAll(const void *input, void *output, size_t count, nccl_type type,
                         nccl_comm handle, allsum_stream stream) {
  SHIM_REQUIRE(AlltoAll);
  nccl_result result = NCCL_SUCCESS;
  request r = {SHIM_ALL_TO_ALL, input, output, count, type, NCCL_SUM, stream};
  if (try_allsum(handle, r, &result)) return result;
  return skip_if_not_run(handle, &r,
                         shim_nccl.AlltoAll(input, output, count, type, handle, stream));
}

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
  nccl_comm handle;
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

static nccl_result serve(shim_comm *comm, const request *r) {
  shim_call call = {r->collective, ALLSUM_ARGS_INIT, r->stream};
  call.args.input = r->input;
  call.args.output = r->output;
  call.args.dtype = reduces(r) ? types[r->type].reduced_as : ALLSUM_BYTE;
  call.args.hidden = reduces(r) ? r->count : r->count * types[r->type].bytes;
  call.args.op = ops[r->op];
  return shim_submit(comm, &call);
}

static nccl_result call_nccl(const request *r) {
  if (reduces(r)) {
    return (r->collective == SHIM_ALL_REDUCE ? shim_nccl.AllReduce : shim_nccl.ReduceScatter)(
        r->input, r->output, r->count, r->type, r->op, r->handle, r->stream);
  }
  return (r->collective == SHIM_ALL_GATHER ? shim_nccl.AllGather : shim_nccl.AlltoAll)(
      r->input, r->output, r->count, r->type, r->handle, r->stream);
}

// If NCCL does nothing with the call, the peers may still have given theirs to allsum. A skip then
// keeps this rank's next call from being matched with it.
static nccl_result forward(const request *r) {
  nccl_result result = call_nccl(r);
  if (r->count > 0 && !shim_is_error(result)) return result;
  shim_comm *comm = shim_acquire(r->handle);
  shim_call skip = {.collective = SHIM_SKIP, .stream = r->stream};
  if (comm && comm->allsum) shim_submit(comm, &skip);
  shim_release(comm);
  return result;
}

// The communicator is released before NCCL's call, which may block, so that an abort need not wait.
static nccl_result run(request r) {
  shim_comm *comm = shim_acquire_initialised(r.handle);
  if (!comm) return forward(&r);
  nccl_result result = comm->init_error;
  bool forwards = result == NCCL_SUCCESS && !suits_allsum(comm, &r);
  if (forwards) comm->forwarded[r.collective]++;
  if (!forwards && result == NCCL_SUCCESS) result = serve(comm, &r);
  shim_release(comm);
  return forwards ? forward(&r) : result;
}

nccl_result ncclAllReduce(const void *input, void *output, size_t count, nccl_type type, nccl_op op,
                          nccl_comm handle, allsum_stream stream) {
  SHIM_REQUIRE(AllReduce);
  return run((request){SHIM_ALL_REDUCE, input, output, count, type, op, handle, stream});
}

nccl_result ncclReduceScatter(const void *input, void *output, size_t count, nccl_type type,
                              nccl_op op, nccl_comm handle, allsum_stream stream) {
  SHIM_REQUIRE(ReduceScatter);
  return run((request){SHIM_REDUCE_SCATTER, input, output, count, type, op, handle, stream});
}

nccl_result ncclAllGather(const void *input, void *output, size_t count, nccl_type type,
                          nccl_comm handle, allsum_stream stream) {
  SHIM_REQUIRE(AllGather);
  return run((request){SHIM_ALL_GATHER, input, output, count, type, NCCL_SUM, handle, stream});
}

nccl_result ncclAlltoAll(const void *input, void *output, size_t count, nccl_type type,
                         nccl_comm handle, allsum_stream stream) {
  SHIM_REQUIRE(AlltoAll);
  return run((request){SHIM_ALL_TO_ALL, input, output, count, type, NCCL_SUM, handle, stream});
}

// The entry points of the collectives. Each call is validated, planned and enqueued.
#include <stdio.h>

#include "csrc/base/arithmetic.h"
#include "csrc/base/public_structs.h"
#include "csrc/call/call.h"
#include "csrc/comm/registry.h"

// An empty call gets a plan with no bytes.
static allsum_status validate_and_plan(const allsum_communicator *comm, allsum_call *call,
                                       allsum_launch_plan *plan) {
  *plan = (allsum_launch_plan){0};
  ALLSUM_TRY(allsum_validate(comm, call));
  return call->request.tokens ? allsum_plan_launches(&comm->params, &call->request, plan)
                              : ALLSUM_OK;
}

static void log_launch(const allsum_communicator *comm, const allsum_launch_plan *plan) {
  const allsum_grid *grid = &plan->grid;
  allsum_log(comm, "%s: %zu launches of %u x %u blocks, %u x %u warps, depth %d",
             allsum_describe_call(&comm->args.call).text,
             (size_t)CEIL_DIV(plan->bytes, plan->chunk_bytes), grid->cluster, grid->clusters,
             grid->warps, grid->teams, allsum_variants[grid->variant].depth);
}

static allsum_status launch(allsum_communicator *comm, const allsum_call *call,
                            const allsum_launch_plan *plan, CUstream stream) {
  bool pushed = false;
  ALLSUM_TRY(allsum_device_enter(&comm->device, &pushed));
  allsum_status status = allsum_enqueue(comm, call, plan, stream);
  allsum_context_leave(pushed);
  if (status == ALLSUM_OK && comm->settings.debug) log_launch(comm, plan);
  return status;
}

// A call that is not launched, for whatever reason, launches the skip kernel. The peers would
// otherwise pair their call with this rank's next one. `call` is NULL for allsum_skip.
static allsum_status launch_or_skip(allsum_communicator *comm, allsum_call *call, CUstream stream) {
  ALLSUM_TRY(allsum_comm_check(comm, NULL));
  allsum_launch_plan plan = {0};
  allsum_status status = call ? validate_and_plan(comm, call, &plan) : ALLSUM_OK;
  if (status == ALLSUM_OK && plan.bytes == 0) return allsum_enqueue_skip(comm, stream);
  if (status == ALLSUM_OK) status = launch(comm, call, &plan, stream);
  if (status == ALLSUM_OK) return ALLSUM_OK;
  char reason[ALLSUM_ERROR_TEXT_BYTES];
  (void)snprintf(reason, sizeof reason, "%s", allsum_last_error());
  (void)allsum_enqueue_skip(comm, stream);
  return ALLSUM_FAIL(status, "%s", reason);
}

static allsum_status make_call(allsum_comm *handle, allsum_call *call, CUstream stream) {
  allsum_communicator *comm = NULL;
  ALLSUM_TRY(allsum_lock(handle, ALLSUM_OPEN, &comm));
  comm->calls++;
  allsum_status status = launch_or_skip(comm, call, stream);
  if (status != ALLSUM_OK) {
    allsum_set_error("rank %d, call %zu: %s", comm->rank, (size_t)comm->calls, allsum_last_error());
  }
  allsum_unlock(comm);
  return status;
}

static allsum_status plain(allsum_comm *comm, allsum_collective collective, const allsum_args *args,
                           CUstream stream) {
  return make_call(comm, &(allsum_call){.collective = collective, .args = args}, stream);
}

static allsum_status fused(allsum_comm *comm, allsum_collective collective, const allsum_args *args,
                           const allsum_norm *norm, CUstream stream) {
  allsum_call call = {.collective = collective, .args = args, .norm = norm, .needs_norm = true};
  return make_call(comm, &call, stream);
}

allsum_status allsum_skip(allsum_comm *comm, allsum_stream stream) {
  return make_call(comm, NULL, stream);
}

allsum_status allsum_all_reduce(allsum_comm *comm, const allsum_args *args, allsum_stream stream) {
  return plain(comm, ALLSUM_ALL_REDUCE, args, stream);
}

allsum_status allsum_all_gather(allsum_comm *comm, const allsum_args *args, allsum_stream stream) {
  return plain(comm, ALLSUM_ALL_GATHER, args, stream);
}

allsum_status allsum_reduce_scatter(allsum_comm *comm, const allsum_args *args,
                                    allsum_stream stream) {
  return plain(comm, ALLSUM_REDUCE_SCATTER, args, stream);
}

allsum_status allsum_broadcast(allsum_comm *comm, const allsum_args *args, allsum_stream stream) {
  return plain(comm, ALLSUM_BROADCAST, args, stream);
}

allsum_status allsum_reduce(allsum_comm *comm, const allsum_args *args, allsum_stream stream) {
  return plain(comm, ALLSUM_REDUCE, args, stream);
}

allsum_status allsum_all_to_all(allsum_comm *comm, const allsum_args *args, allsum_stream stream) {
  return plain(comm, ALLSUM_ALL_TO_ALL, args, stream);
}

allsum_status allsum_gather(allsum_comm *comm, const allsum_args *args, allsum_stream stream) {
  return plain(comm, ALLSUM_GATHER, args, stream);
}

allsum_status allsum_scatter(allsum_comm *comm, const allsum_args *args, allsum_stream stream) {
  return plain(comm, ALLSUM_SCATTER, args, stream);
}

allsum_status allsum_all_gather_rows(allsum_comm *comm, const allsum_args *args,
                                     allsum_stream stream) {
  return plain(comm, ALLSUM_ALL_GATHER_ROWS, args, stream);
}

allsum_status allsum_all_reduce_norm(allsum_comm *comm, const allsum_args *args,
                                     const allsum_norm *norm, allsum_stream stream) {
  return fused(comm, ALLSUM_ALL_REDUCE, args, norm, stream);
}

allsum_status allsum_reduce_scatter_norm(allsum_comm *comm, const allsum_args *args,
                                         const allsum_norm *norm, allsum_stream stream) {
  return fused(comm, ALLSUM_REDUCE_SCATTER_NORM, args, norm, stream);
}

// The headers of any launch are a barrier. This one moves nothing else.
allsum_status allsum_barrier(allsum_comm *comm, allsum_stream stream) {
  allsum_args args = ALLSUM_ARGS_INIT;
  args.dtype = ALLSUM_BYTE;
  args.hidden = 1;
  args.transfer = ALLSUM_PUSH;
  args.algorithm = ALLSUM_ONE_SHOT;
  args.flags = ALLSUM_PDL;
  return plain(comm, ALLSUM_BARRIER, &args, stream);
}

static allsum_plan public_plan(const allsum_launch_plan *plan) {
  const allsum_grid *grid = &plan->grid;
  return (allsum_plan){.struct_size = sizeof(allsum_plan),
                       .algorithm = plan->method.algorithm,
                       .transfer = plan->method.transfer,
                       .zero_copy = plan->zero_copy,
                       .blocks = (int)(grid->cluster * grid->clusters),
                       .threads = (int)(grid->warps * grid->teams * ALLSUM_SLICE_PACKETS),
                       .cluster = (int)grid->cluster,
                       .launches = plan->bytes ? CEIL_DIV(plan->bytes, plan->chunk_bytes) : 0};
}

allsum_status allsum_plan_all_reduce(const allsum_comm *handle, const allsum_args *args,
                                     const allsum_norm *norm, allsum_plan *result) {
  allsum_communicator *comm = NULL;
  ALLSUM_TRY(allsum_lock(handle, ALLSUM_OPEN, &comm));
  allsum_call call = {.collective = ALLSUM_ALL_REDUCE, .args = args, .norm = norm};
  allsum_launch_plan plan;
  allsum_status status = ALLSUM_CHECK_STRUCT(result, "plan");
  if (status == ALLSUM_OK) status = validate_and_plan(comm, &call, &plan);
  allsum_unlock(comm);
  ALLSUM_TRY(status);
  allsum_plan found = public_plan(&plan);
  allsum_copy_struct(result, &found);
  return ALLSUM_OK;
}

// The public collectives: validate, plan, enqueue.
#include <stdio.h>

#include "csrc/comm/registry.h"
#include "csrc/comm/signature.h"
#include "csrc/comm/structs.h"

// An empty call gets a route with no bytes.
static allsum_status find_route(const allsum_communicator *comm, allsum_call *call,
                                allsum_route *route) {
  *route = (allsum_route){0};
  ALLSUM_TRY(allsum_validate(comm, call));
  return call->request.tokens ? allsum_plan_route(&comm->terms, &call->request, route) : ALLSUM_OK;
}

static void log_launch(const allsum_communicator *comm, const allsum_route *route) {
  const allsum_grid *grid = &route->grid;
  allsum_log(comm, "%s: %zu launches of %u x %u blocks, %u x %u warps, depth %d",
             allsum_describe(&comm->args.call).text,
             (size_t)allsum_ceil_div(route->bytes, route->chunk_bytes), grid->cluster,
             grid->clusters, grid->warps, grid->teams, allsum_variants[grid->variant].depth);
}

static allsum_status launch(allsum_communicator *comm, const allsum_call *call,
                            const allsum_route *route, CUstream stream) {
  bool pushed = false;
  ALLSUM_TRY(allsum_device_enter(&comm->device, &pushed));
  allsum_status status = allsum_enqueue(comm, call, route, stream);
  allsum_context_leave(pushed);
  if (status == ALLSUM_OK && comm->settings.debug) log_launch(comm, route);
  return status;
}

// Whatever keeps a call from being launched, it leaves a mark, or the peers would pair their call
// with this rank's next one. `call` is NULL for allsum_skip.
static allsum_status launch_or_skip(allsum_communicator *comm, allsum_call *call, CUstream stream) {
  ALLSUM_TRY(allsum_comm_check(comm, NULL));
  allsum_route route = {0};
  allsum_status status = call ? find_route(comm, call, &route) : ALLSUM_OK;
  if (status == ALLSUM_OK && route.bytes == 0) return allsum_enqueue_skip(comm, stream);
  if (status == ALLSUM_OK) status = launch(comm, call, &route, stream);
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

static allsum_plan plan_of(const allsum_route *route) {
  const allsum_grid *grid = &route->grid;
  return (allsum_plan){
      .struct_size = sizeof(allsum_plan),
      .algorithm = route->method.algorithm,
      .transfer = route->method.transfer,
      .zero_copy = route->zero_copy,
      .blocks = (int)(grid->cluster * grid->clusters),
      .threads = (int)(grid->warps * grid->teams * ALLSUM_SLICE_PACKETS),
      .cluster = (int)grid->cluster,
      .launches = route->bytes ? allsum_ceil_div(route->bytes, route->chunk_bytes) : 0};
}

allsum_status allsum_plan_all_reduce(const allsum_comm *handle, const allsum_args *args,
                                     const allsum_norm *norm, allsum_plan *plan) {
  allsum_communicator *comm = NULL;
  ALLSUM_TRY(allsum_lock(handle, ALLSUM_OPEN, &comm));
  allsum_call call = {.collective = ALLSUM_ALL_REDUCE, .args = args, .norm = norm};
  allsum_route route;
  allsum_status status = ALLSUM_CHECK_STRUCT(plan, "plan");
  if (status == ALLSUM_OK) status = find_route(comm, &call, &route);
  allsum_unlock(comm);
  ALLSUM_TRY(status);
  allsum_plan found = plan_of(&route);
  allsum_copy_struct(plan, &found);
  return ALLSUM_OK;
}

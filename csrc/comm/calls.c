// The public collectives: validate, plan, launch.
#include "csrc/comm/signature.h"
#include "csrc/ipc/error.h"

// An empty call gets a route with no bytes.
static allsum_status find_route(const allsum_comm *comm, allsum_call *call, allsum_route *route) {
  *route = (allsum_route){0};
  ALLSUM_TRY(allsum_validate(comm, call));
  return call->request.tokens ? allsum_plan_route(&comm->terms, &call->request, route) : ALLSUM_OK;
}

static void log_launch(const allsum_comm *comm, const allsum_route *route) {
  const allsum_grid *grid = &route->grid;
  allsum_log(comm, "%s: %zu launches of %u x %u blocks, %u x %u warps, depth %d",
             allsum_describe(&comm->args.call).text,
             (size_t)allsum_ceil_div(route->bytes, route->chunk_bytes), grid->cluster,
             grid->clusters, grid->warps, grid->teams, allsum_variants[grid->variant].depth);
}

// The event is recorded after every eager call, as its stream may be gone by the next one. A stream
// is known by its id, as a handle may be reused, or stand for a different stream on each thread.
static allsum_status launch_in_order(allsum_comm *comm, const allsum_call *call,
                                     const allsum_route *route, CUstream stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  ALLSUM_TRY(ALLSUM_CU(StreamIsCapturing, stream, &capture));
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) return allsum_launch(comm, call, route, stream);
  unsigned long long id = 0;
  ALLSUM_TRY(ALLSUM_CU(StreamGetId, stream, &id));
  if (id != comm->last_eager_stream) {
    ALLSUM_TRY(ALLSUM_CU(StreamWaitEvent, stream, comm->last_eager_call, 0));
  }
  comm->last_eager_stream = id;
  ALLSUM_TRY(allsum_launch(comm, call, route, stream));
  return ALLSUM_CU(EventRecord, comm->last_eager_call, stream);
}

static allsum_status enqueue(allsum_comm *comm, allsum_call *call, CUstream stream) {
  allsum_route route;
  ALLSUM_TRY(allsum_comm_check(comm, NULL));
  ALLSUM_TRY(find_route(comm, call, &route));
  if (route.bytes == 0) return ALLSUM_OK;
  ALLSUM_TRY(launch_in_order(comm, call, &route, stream));
  if (comm->settings.debug) log_launch(comm, &route);
  return ALLSUM_OK;
}

static allsum_status make_call(allsum_comm *comm, allsum_call *call, bool needs_norm,
                               CUstream stream) {
  if (!comm) return ALLSUM_REFUSE("comm is NULL");
  comm->calls++;  // refused calls too, or a refusal on one rank would pair up different calls
  bool pushed = false;
  allsum_status status = needs_norm && !call->norm
                             ? ALLSUM_REFUSE("norm is NULL")
                             : allsum_context_enter(comm->device.context, &pushed);
  if (status == ALLSUM_OK) status = enqueue(comm, call, stream);
  allsum_context_leave(pushed);
  if (status == ALLSUM_OK) return ALLSUM_OK;
  return ALLSUM_FAIL(status, "rank %d, call %zu: %s", comm->rank, (size_t)comm->calls,
                     allsum_last_error());
}

static allsum_status plain(allsum_comm *comm, allsum_collective collective, const allsum_args *args,
                           CUstream stream) {
  return make_call(comm, &(allsum_call){.collective = collective, .args = args}, false, stream);
}

static allsum_status fused(allsum_comm *comm, allsum_collective collective, const allsum_args *args,
                           const allsum_norm *norm, CUstream stream) {
  allsum_call call = {.collective = collective, .args = args, .norm = norm};
  return make_call(comm, &call, true, stream);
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

allsum_status allsum_plan_all_reduce(const allsum_comm *comm, const allsum_args *args,
                                     const allsum_norm *norm, allsum_plan *plan) {
  if (!comm) return ALLSUM_REFUSE("comm is NULL");
  ALLSUM_TRY(ALLSUM_CHECK_STRUCT(plan, ALLSUM_PLAN_INIT));
  allsum_call call = {.collective = ALLSUM_ALL_REDUCE, .args = args, .norm = norm};
  allsum_route route;
  ALLSUM_TRY(find_route(comm, &call, &route));
  const allsum_grid *grid = &route.grid;
  *plan =
      (allsum_plan){.struct_size = sizeof *plan,
                    .algorithm = route.method.algorithm,
                    .transfer = route.method.transfer,
                    .zero_copy = route.zero_copy,
                    .blocks = (int)(grid->cluster * grid->clusters),
                    .threads = (int)(grid->warps * grid->teams * ALLSUM_SLICE_PACKETS),
                    .cluster = (int)grid->cluster,
                    .launches = route.bytes ? allsum_ceil_div(route.bytes, route.chunk_bytes) : 0};
  return ALLSUM_OK;
}

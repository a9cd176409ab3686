#include "csrc/comm/plan.h"

#include <inttypes.h>

#include "csrc/ipc/error.h"

// Offsets within a launch fit 32 bits with room to spare.
enum { MOST_CHUNK_BYTES = 1 << 29 };

static allsum_method choose_method(const allsum_terms *terms, const allsum_request *request) {
  allsum_method asked = request->method;
  allsum_method method =
      allsum_tuned_method(&terms->tuning, allsum_work_of(request->norm, request->shared_input),
                          request->tokens * request->token_bytes);
  if (asked.transfer) method.transfer = asked.transfer;
  // Only two-shot can overwrite its input without staging it first.
  if (request->in_place && method.transfer == ALLSUM_PULL) method.algorithm = ALLSUM_TWO_SHOT;
  if (asked.algorithm) method.algorithm = asked.algorithm;
  return method;
}

static allsum_exchange exchange_of(allsum_method method) {
  bool two_shot = method.algorithm == ALLSUM_TWO_SHOT;
  if (method.transfer == ALLSUM_PUSH) {
    return two_shot ? ALLSUM_EXCHANGE_push_two_shot : ALLSUM_EXCHANGE_push_one_shot;
  }
  return two_shot ? ALLSUM_EXCHANGE_pull_two_shot : ALLSUM_EXCHANGE_pull_one_shot;
}

// How many slices one launch can carry. csrc/kernels/push.cuh lays out the inboxes.
static uint32_t room_in_slices(const allsum_terms *terms, const allsum_route *route, int variant) {
  uint32_t bytes = MOST_CHUNK_BYTES;
  if (route->method.transfer == ALLSUM_PUSH) {
    int slots = allsum_variants[variant].ranks <= 8 ? allsum_variants[variant].ranks : terms->ranks;
    if (terms->ranks > 1) bytes = terms->regions.push_bytes / (uint32_t)slots;
  } else if (!route->zero_copy ||
             (route->method.algorithm == ALLSUM_TWO_SHOT && !route->writes_sinks)) {
    bytes = terms->regions.staging_bytes;
  }
  return (uint32_t)allsum_min(bytes, MOST_CHUNK_BYTES) / ALLSUM_SLICE_BYTES;
}

// As few chunks as can be, and as equal.
static uint32_t chunk_size(uint64_t total, uint32_t room) {
  return (uint32_t)(total <= room ? total : allsum_ceil_div(total, allsum_ceil_div(total, room)));
}

static void shape_plain(const allsum_terms *terms, allsum_route *route) {
  allsum_exchange exchange = exchange_of(route->method);
  uint32_t room = room_in_slices(terms, route, __builtin_ctz(terms->variants[exchange]));
  uint32_t slices = chunk_size(allsum_ceil_div(route->bytes, ALLSUM_SLICE_BYTES), room);
  route->grid = allsum_grid_for_slices(terms, exchange, slices);
  route->row_bytes = route->grid.warps * (uint32_t)allsum_variants[route->grid.variant].depth *
                     ALLSUM_SLICE_BYTES;
  route->chunk_bytes = (uint64_t)slices * ALLSUM_SLICE_BYTES;
}

// False if not one row fits.
static bool shape_norm(const allsum_terms *terms, uint64_t tokens, allsum_route *route) {
  allsum_exchange exchange = exchange_of(route->method);
  uint32_t slices = (uint32_t)allsum_ceil_div(route->row_bytes, ALLSUM_SLICE_BYTES);
  uint32_t rows = (uint32_t)allsum_min(tokens, MOST_CHUNK_BYTES);
  while (true) {  // the room depends on the variant, and the variant on the rows that have room
    route->grid = allsum_grid_for_rows(terms, exchange, rows, slices);
    route->chunk_bytes = (uint64_t)rows * route->row_bytes;
    uint32_t room = room_in_slices(terms, route, route->grid.variant) / slices;
    if (rows <= room || room == 0) return room > 0;
    rows = chunk_size(tokens, room);
  }
}

static bool shape(const allsum_terms *terms, const allsum_request *request, allsum_method method,
                  allsum_route *route) {
  bool two_shot = method.algorithm == ALLSUM_TWO_SHOT;
  bool zero_copy =
      request->shared_input && method.transfer == ALLSUM_PULL && (two_shot || !request->in_place);
  *route = (allsum_route){
      .method = method,
      .zero_copy = zero_copy,
      .writes_sinks = zero_copy && two_shot && request->shared_output && !request->norm,
      .row_bytes = (uint32_t)request->token_bytes,
      .bytes = request->tokens * request->token_bytes};
  if (request->norm) return shape_norm(terms, request->tokens, route);
  shape_plain(terms, route);
  return true;
}

allsum_status allsum_plan_route(const allsum_terms *terms, const allsum_request *request,
                                allsum_route *route) {
  allsum_method method = choose_method(terms, request);
  if (shape(terms, request, method, route)) return ALLSUM_OK;
  if (!request->method.transfer) {
    method.transfer = ALLSUM_PULL;  // it needs the least room
    if (shape(terms, request, method, route)) return ALLSUM_OK;
  }
  return ALLSUM_REFUSE("one token of %" PRIu64 " bytes does not fit the workspace under %s; raise "
                       "workspace_bytes or ALLSUM_WORKSPACE",
                       request->token_bytes, allsum_transfer_name(method.transfer));
}

#include "csrc/comm/plan.h"

#include <inttypes.h>

#include "csrc/ipc/error.h"

// Offsets within a launch fit 32 bits with room to spare.
enum { MOST_CHUNK_BYTES = 1 << 29 };

// The tuned method, as far as the caller leaves it open.
static allsum_method complete(const allsum_request *request, allsum_method method) {
  allsum_method asked = request->method;
  if (request->lacks_copy_engine && method.transfer == ALLSUM_COPY_ENGINE) {
    method.transfer = ALLSUM_PULL;
  }
  if (asked.transfer) method.transfer = asked.transfer;
  // Only two-shot can overwrite its input without staging it first.
  if (request->in_place && method.transfer == ALLSUM_PULL) method.algorithm = ALLSUM_TWO_SHOT;
  if (asked.algorithm) method.algorithm = asked.algorithm;
  return method;
}

static allsum_exchange exchange_of(const allsum_request *request, allsum_method method) {
  bool push = method.transfer == ALLSUM_PUSH;
  bool two_shot = method.algorithm == ALLSUM_TWO_SHOT;
  if (request->by_parts) return push ? ALLSUM_EXCHANGE_push_parts : ALLSUM_EXCHANGE_pull_parts;
  if (push) return two_shot ? ALLSUM_EXCHANGE_push_two_shot : ALLSUM_EXCHANGE_push_one_shot;
  return two_shot ? ALLSUM_EXCHANGE_pull_two_shot : ALLSUM_EXCHANGE_pull_one_shot;
}

static uint32_t slices_of(uint32_t bytes) {
  return (uint32_t)allsum_ceil_div(bytes, ALLSUM_SLICE_BYTES);
}

// How many slices the buffers hold, of each part. The exchanges' files lay them out.
static uint32_t room_in_slices(const allsum_terms *terms, const allsum_request *request,
                               const allsum_route *route) {
  uint32_t bytes = MOST_CHUNK_BYTES;
  if (route->method.transfer == ALLSUM_PUSH) {
    uint32_t slots = allsum_inbox_slots(route->grid.variant, terms->ranks);
    bytes = terms->regions.push_bytes /
            (request->by_parts ? ALLSUM_PARTS_SLOTS_PER_RANK * slots : slots);
  } else if (!route->zero_copy) {
    bytes = terms->regions.staging_bytes / (request->by_parts ? (uint32_t)terms->ranks + 1 : 1);
  } else if (route->method.algorithm == ALLSUM_TWO_SHOT && !route->writes_sinks) {
    bytes = terms->regions.staging_bytes;
  }
  if (request->spans_nodes) bytes -= ALLSUM_SLICE_BYTES;  // for the ballot
  return (uint32_t)allsum_min(bytes, MOST_CHUNK_BYTES) / ALLSUM_SLICE_BYTES;
}

// How many units one launch can carry with the route's grid: tokens under the norm, or else slices.
static uint32_t room_of(const allsum_terms *terms, const allsum_request *request,
                        const allsum_route *route, uint32_t unit_bytes) {
  uint32_t room = room_in_slices(terms, request, route) / slices_of(unit_bytes);
  uint32_t one_round = route->grid.clusters * route->grid.teams * (route->row_bytes / unit_bytes);
  return route->method.transfer == ALLSUM_PUSH ? (uint32_t)allsum_min(room, one_round) : room;
}

static void choose_grid(const allsum_terms *terms, const allsum_request *request, uint32_t units,
                        allsum_route *route) {
  allsum_exchange exchange = exchange_of(request, route->method);
  allsum_grid *grid = &route->grid;
  if (request->norm) {
    *grid = allsum_grid_for_rows(terms, exchange, units, slices_of(route->row_bytes));
  } else {
    *grid = allsum_grid_for_slices(terms, exchange, units);
    route->row_bytes =
        grid->warps * (uint32_t)allsum_variants[grid->variant].depth * ALLSUM_SLICE_BYTES;
  }
}

// As few chunks as can be, and as equal. False if not one token fits.
static bool divide(const allsum_terms *terms, const allsum_request *request, allsum_route *route) {
  uint32_t unit_bytes = request->norm ? route->row_bytes : ALLSUM_SLICE_BYTES;
  uint64_t total = request->norm && !request->by_parts ? request->tokens
                                                       : allsum_ceil_div(route->bytes, unit_bytes);
  uint32_t units = (uint32_t)allsum_min(total, MOST_CHUNK_BYTES);
  while (true) {  // the room depends on the grid, and the grid on how much has room
    choose_grid(terms, request, units, route);
    route->chunk_bytes = (uint64_t)units * unit_bytes;
    uint32_t room = room_of(terms, request, route, unit_bytes);
    if (units <= room || room == 0) return room > 0;
    units = (uint32_t)allsum_ceil_div(total, allsum_ceil_div(total, room));
  }
}

// Where the collective leaves it open, two-shot cuts the message into parts of whole slices, and
// one-shot takes all of it for every rank's part.
static void cut_into_parts(const allsum_terms *terms, const allsum_request *request,
                           allsum_route *route) {
  uint64_t ranks = (uint64_t)terms->ranks;
  route->total_bytes = route->bytes;
  if (request->part_bytes) {
    route->bytes = request->part_bytes;
  } else if (route->method.algorithm == ALLSUM_TWO_SHOT) {
    route->bytes = allsum_ceil_div(route->bytes, ranks * ALLSUM_SLICE_BYTES) * ALLSUM_SLICE_BYTES;
  } else {
    route->total_bytes *= ranks;
  }
}

static bool shape(const allsum_terms *terms, const allsum_request *request, allsum_method method,
                  allsum_route *route) {
  bool two_shot = method.algorithm == ALLSUM_TWO_SHOT;
  bool zero_copy =
      request->shared_input && method.transfer == ALLSUM_PULL && (two_shot || !request->in_place);
  *route = (allsum_route){.method = method,
                          .zero_copy = zero_copy,
                          .writes_sinks = zero_copy && two_shot && request->shared_output,
                          .row_bytes = (uint32_t)request->token_bytes,
                          .bytes = request->tokens * request->token_bytes};
  if (request->by_parts) cut_into_parts(terms, request, route);
  return divide(terms, request, route);
}

allsum_status allsum_plan_route(const allsum_terms *terms, const allsum_request *request,
                                allsum_route *route) {
  const allsum_tuning *tuning = &terms->tuning;
  int work = allsum_work_of(request->norm, request->shared_input);
  allsum_method method =
      complete(request, allsum_tuned_method(tuning, work, request->tokens * request->token_bytes));
  bool fits = shape(terms, request, method, route);
  // Push pays its latency for every chunk. Only a profile's rules know where chunks begin.
  bool is_profiled = tuning->profiled_works >> work & 1 && !request->by_parts;
  bool is_chunked = route->chunk_bytes < route->bytes && !is_profiled;
  if (method.transfer == ALLSUM_PUSH && (!fits || is_chunked)) {
    method = complete(request, (allsum_method){terms->ranks > 2 ? ALLSUM_TWO_SHOT : ALLSUM_ONE_SHOT,
                                               ALLSUM_PULL});
    if (!fits && request->by_parts) method.transfer = ALLSUM_PULL;  // it has no wide push
    fits = shape(terms, request, method, route);
  }
  if (fits) return ALLSUM_OK;
  return ALLSUM_REFUSE("one token of %" PRIu64
                       " bytes does not fit the workspace under %s; raise "
                       "workspace_bytes or ALLSUM_WORKSPACE",
                       request->token_bytes, allsum_transfer_name(method.transfer));
}

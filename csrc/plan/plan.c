#include "csrc/plan/plan.h"

#include <inttypes.h>

#include "csrc/base/arithmetic.h"
#include "csrc/base/error.h"

// Offsets within a launch fit 32 bits with room to spare.
enum { MAX_CHUNK_BYTES = 1 << 29 };

// The tuned method, changed by what the caller forces and by what the call cannot use.
static allsum_method apply_overrides(const allsum_request *request, allsum_method method) {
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

static uint32_t slices_of(uint32_t bytes) { return CEIL_DIV(bytes, ALLSUM_SLICE_BYTES); }

// How many slices the buffers hold, of each part. The exchanges' files lay them out.
static uint32_t capacity_in_slices(const allsum_comm_params *params, const allsum_request *request,
                                   const allsum_launch_plan *plan) {
  uint32_t bytes = MAX_CHUNK_BYTES;
  if (plan->method.transfer == ALLSUM_PUSH) {
    uint32_t slots = allsum_inbox_slots(plan->grid.variant, params->ranks);
    bytes = params->regions.push_bytes /
            (request->by_parts ? ALLSUM_PARTS_SLOTS_PER_RANK * slots : slots);
  } else if (!plan->zero_copy) {
    bytes = params->regions.staging_bytes / (request->by_parts ? (uint32_t)params->ranks + 1 : 1);
  } else if (plan->method.algorithm == ALLSUM_TWO_SHOT && !plan->writes_peer_outputs) {
    bytes = params->regions.staging_bytes;
  }
  if (request->spans_nodes) bytes -= ALLSUM_SLICE_BYTES;  // for the votes
  return MIN(bytes, MAX_CHUNK_BYTES) / ALLSUM_SLICE_BYTES;
}

// How many units one launch can carry with the plan's grid: tokens under the norm, or else slices.
static uint32_t launch_capacity(const allsum_comm_params *params, const allsum_request *request,
                                const allsum_launch_plan *plan, uint32_t unit_bytes) {
  uint32_t capacity = capacity_in_slices(params, request, plan) / slices_of(unit_bytes);
  uint32_t one_round = plan->grid.clusters * plan->grid.teams * (plan->row_bytes / unit_bytes);
  return plan->method.transfer == ALLSUM_PUSH ? MIN(capacity, one_round) : capacity;
}

static void choose_grid(const allsum_comm_params *params, const allsum_request *request,
                        uint32_t units, allsum_launch_plan *plan) {
  allsum_exchange exchange = exchange_of(request, plan->method);
  allsum_grid *grid = &plan->grid;
  if (request->norm) {
    *grid = allsum_grid_for_rows(params, exchange, units, slices_of(plan->row_bytes));
  } else {
    *grid = allsum_grid_for_slices(params, exchange, units);
    plan->row_bytes =
        grid->warps * (uint32_t)allsum_variants[grid->variant].depth * ALLSUM_SLICE_BYTES;
  }
}

// As few chunks as can be, and as equal. False if not one token fits.
static bool split_into_chunks(const allsum_comm_params *params, const allsum_request *request,
                              allsum_launch_plan *plan) {
  uint32_t unit_bytes = request->norm ? plan->row_bytes : ALLSUM_SLICE_BYTES;
  uint64_t total =
      request->norm && !request->by_parts ? request->tokens : CEIL_DIV(plan->bytes, unit_bytes);
  uint32_t units = (uint32_t)MIN(total, MAX_CHUNK_BYTES);
  while (true) {  // the capacity depends on the grid, and the grid on the chunk
    choose_grid(params, request, units, plan);
    plan->chunk_bytes = (uint64_t)units * unit_bytes;
    uint32_t capacity = launch_capacity(params, request, plan, unit_bytes);
    if (units <= capacity || capacity == 0) return capacity > 0;
    units = (uint32_t)CEIL_DIV(total, CEIL_DIV(total, capacity));
  }
}

// Where the collective leaves it open, two-shot cuts the message into parts of whole slices, and
// one-shot takes all of it for every rank's part.
static void cut_into_parts(const allsum_comm_params *params, const allsum_request *request,
                           allsum_launch_plan *plan) {
  uint64_t ranks = (uint64_t)params->ranks;
  plan->total_bytes = plan->bytes;
  if (request->part_bytes) {
    plan->bytes = request->part_bytes;
  } else if (plan->method.algorithm == ALLSUM_TWO_SHOT) {
    plan->bytes = CEIL_DIV(plan->bytes, ranks * ALLSUM_SLICE_BYTES) * ALLSUM_SLICE_BYTES;
  } else {
    plan->total_bytes *= ranks;
  }
}

static bool plan_with(const allsum_comm_params *params, const allsum_request *request,
                      allsum_method method, allsum_launch_plan *plan) {
  bool two_shot = method.algorithm == ALLSUM_TWO_SHOT;
  bool zero_copy =
      request->shared_input && method.transfer == ALLSUM_PULL && (two_shot || !request->in_place);
  *plan =
      (allsum_launch_plan){.method = method,
                           .zero_copy = zero_copy,
                           .writes_peer_outputs = zero_copy && two_shot && request->shared_output,
                           .row_bytes = (uint32_t)request->token_bytes,
                           .bytes = request->tokens * request->token_bytes};
  if (request->by_parts) cut_into_parts(params, request, plan);
  return split_into_chunks(params, request, plan);
}

allsum_status allsum_plan_launches(const allsum_comm_params *params, const allsum_request *request,
                                   allsum_launch_plan *plan) {
  const allsum_tuning *tuning = &params->tuning;
  int workload = allsum_workload_of(request->norm, request->shared_input);
  allsum_method method = apply_overrides(
      request, allsum_tuned_method(tuning, workload, request->tokens * request->token_bytes));
  bool fits = plan_with(params, request, method, plan);
  // Push pays its latency for every chunk. Only a profile's rules know where chunks begin.
  bool is_profiled = tuning->profiled_workloads >> workload & 1 && !request->by_parts;
  bool is_chunked = plan->chunk_bytes < plan->bytes && !is_profiled;
  if (method.transfer == ALLSUM_PUSH && (!fits || is_chunked)) {
    method = apply_overrides(
        request,
        (allsum_method){params->ranks > 2 ? ALLSUM_TWO_SHOT : ALLSUM_ONE_SHOT, ALLSUM_PULL});
    if (!fits && request->by_parts) method.transfer = ALLSUM_PULL;  // it has no wide push
    fits = plan_with(params, request, method, plan);
  }
  if (fits) return ALLSUM_OK;
  return ALLSUM_REFUSE("one token of %" PRIu64
                       " bytes does not fit the workspace under %s; raise "
                       "workspace_bytes or ALLSUM_WORKSPACE",
                       request->token_bytes, allsum_transfer_name(method.transfer));
}

// Properties of every plan, over more machines and shapes than could be run.
#include "csrc/plan/plan.h"

#include "csrc/base/arithmetic.h"
#include "csrc/base/hash.h"
#include "tests/harness/harness.h"

static uint64_t draw(uint64_t *state, uint64_t limit) {
  return (*state = allsum_hash(*state, 1)) % limit;
}

static uint64_t draw_size(uint64_t *state, int most_bits) {
  return 1 + draw(state, UINT64_C(2) << draw(state, (uint64_t)most_bits));
}

static allsum_comm_params draw_params(uint64_t *random) {
  allsum_comm_params params = {.ranks = 1 + (int)draw(random, ALLSUM_MAX_RANKS),
                               .blocks = {(int)draw_size(random, 8)},
                               .regions = allsum_regions_of((256 << 10) * draw_size(random, 14))};
  bool has_clusters = draw(random, 2);
  for (int size = 1; has_clusters && size < ALLSUM_CLUSTER_SIZES; size++) {
    params.blocks[size] = (int)draw(random, (uint64_t)params.blocks[size - 1] + 1);
  }
  allsum_find_variants(params.variants, params.ranks);
  allsum_default_tuning(&params.tuning, params.ranks, draw(random, 2), params.regions);
  return params;
}

static void check_plan(const allsum_comm_params *params, const allsum_request *request,
                       const allsum_launch_plan *plan) {
  const allsum_grid *grid = &plan->grid;
  const allsum_variant *variant = &allsum_variants[grid->variant];
  CHECK(variant->ranks >= params->ranks);
  CHECK(grid->clusters >= 1 && grid->cluster * grid->clusters <= (uint32_t)params->blocks[0]);
  CHECK(grid->warps >= 1 && grid->teams >= 1 && grid->warps * grid->teams <= ALLSUM_BLOCK_WARPS);
  CHECK(grid->teams <= (grid->cluster > 1 ? 1 : ALLSUM_BLOCK_TEAMS));
  CHECK(grid->cluster == 1 || params->blocks[__builtin_ctz(grid->cluster)] > 0);
  CHECK(grid->cluster * grid->warps * (uint32_t)variant->depth * ALLSUM_SLICE_BYTES >=
        plan->row_bytes);
  CHECK(!request->method.algorithm || request->method.algorithm == plan->method.algorithm);
  CHECK(!request->method.transfer || request->method.transfer == plan->method.transfer);
  uint64_t wire_bytes = plan->chunk_bytes;
  if (request->norm) {
    CHECK(plan->chunk_bytes % plan->row_bytes == 0);
    wire_bytes = plan->chunk_bytes / plan->row_bytes * CEIL_DIV(plan->row_bytes, 512) * 512;
  }
  CHECK(wire_bytes > 0 && wire_bytes <= 1 << 29);
  if (plan->method.transfer == ALLSUM_PUSH) {
    CHECK(plan->chunk_bytes <= (uint64_t)grid->clusters * grid->teams * plan->row_bytes);
    CHECK(wire_bytes * (uint64_t)params->ranks <= params->regions.push_bytes);
  } else if (!plan->zero_copy) {
    CHECK(wire_bytes <= params->regions.staging_bytes);
  }
}

TEST(plans, fit_their_budget_and_workspace) {
  uint64_t random = 0;
  for (int machine = 0; machine < 1000; machine++) {
    allsum_comm_params params = draw_params(&random);
    for (int call = 0; call < 300; call++) {
      allsum_request request = {.norm = draw(&random, 2), .shared_input = draw(&random, 2)};
      request.method.algorithm = (allsum_algorithm)draw(&random, 3);
      request.method.transfer = (allsum_transfer)draw(&random, 4);
      request.tokens = request.norm ? draw_size(&random, 31) : 1;
      request.token_bytes = 2 * draw_size(&random, request.norm ? 16 : 46);
      allsum_launch_plan plan;
      if (allsum_plan_launches(&params, &request, &plan) == ALLSUM_OK) {
        check_plan(&params, &request, &plan);
      } else {
        CHECK(request.norm &&
              (request.token_bytes + 512) * ALLSUM_MAX_RANKS > params.regions.push_bytes);
      }
    }
  }
}

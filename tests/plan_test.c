// Properties of every plan, over more machines and shapes than could be run.
#include "csrc/comm/plan.h"

#include "csrc/ipc/hash.h"
#include "tests/harness/harness.h"

static uint64_t draw(uint64_t *state, uint64_t limit) {
  return (*state = allsum_hash(*state, 1)) % limit;
}

static uint64_t draw_size(uint64_t *state, int most_bits) {
  return 1 + draw(state, UINT64_C(2) << draw(state, (uint64_t)most_bits));
}

static allsum_terms draw_terms(uint64_t *random) {
  allsum_terms terms = {.ranks = 1 + (int)draw(random, ALLSUM_MAX_RANKS),
                        .blocks = {(int)draw_size(random, 8)},
                        .regions = allsum_regions_of((256 << 10) * draw_size(random, 14))};
  bool has_clusters = draw(random, 2);
  for (int size = 1; has_clusters && size < ALLSUM_CLUSTER_SIZES; size++) {
    terms.blocks[size] = (int)draw(random, (uint64_t)terms.blocks[size - 1] + 1);
  }
  allsum_find_variants(terms.variants, terms.ranks);
  allsum_default_tuning(&terms.tuning, terms.ranks, draw(random, 2), terms.regions);
  return terms;
}

static void check_route(const allsum_terms *terms, const allsum_request *request,
                        const allsum_route *route) {
  const allsum_grid *grid = &route->grid;
  const allsum_variant *variant = &allsum_variants[grid->variant];
  CHECK(variant->ranks >= terms->ranks);
  CHECK(grid->clusters >= 1 && grid->cluster * grid->clusters <= (uint32_t)terms->blocks[0]);
  CHECK(grid->warps >= 1 && grid->teams >= 1 && grid->warps * grid->teams <= ALLSUM_BLOCK_WARPS);
  CHECK(grid->teams <= (grid->cluster > 1 ? 1 : ALLSUM_BLOCK_TEAMS));
  CHECK(grid->cluster == 1 || terms->blocks[__builtin_ctz(grid->cluster)] > 0);
  CHECK(grid->cluster * grid->warps * (uint32_t)variant->depth * ALLSUM_SLICE_BYTES >=
        route->row_bytes);
  CHECK(!request->method.algorithm || request->method.algorithm == route->method.algorithm);
  CHECK(!request->method.transfer || request->method.transfer == route->method.transfer);
  uint64_t wire_bytes = route->chunk_bytes;
  if (request->norm) {
    CHECK(route->chunk_bytes % route->row_bytes == 0);
    wire_bytes =
        route->chunk_bytes / route->row_bytes * allsum_ceil_div(route->row_bytes, 512) * 512;
  }
  CHECK(wire_bytes > 0 && wire_bytes <= 1 << 29);
  if (route->method.transfer == ALLSUM_PUSH) {
    CHECK(route->chunk_bytes <= (uint64_t)grid->clusters * grid->teams * route->row_bytes);
    CHECK(wire_bytes * (uint64_t)terms->ranks <= terms->regions.push_bytes);
  } else if (!route->zero_copy) {
    CHECK(wire_bytes <= terms->regions.staging_bytes);
  }
}

TEST(plans, fit_their_budget_and_workspace) {
  uint64_t random = 0;
  for (int machine = 0; machine < 1000; machine++) {
    allsum_terms terms = draw_terms(&random);
    for (int call = 0; call < 300; call++) {
      allsum_request request = {.norm = draw(&random, 2), .shared_input = draw(&random, 2)};
      request.method.algorithm = (allsum_algorithm)draw(&random, 3);
      request.method.transfer = (allsum_transfer)draw(&random, 4);
      request.tokens = request.norm ? draw_size(&random, 31) : 1;
      request.token_bytes = 2 * draw_size(&random, request.norm ? 16 : 46);
      allsum_route route;
      if (allsum_plan_route(&terms, &request, &route) == ALLSUM_OK) {
        check_route(&terms, &request, &route);
      } else {
        CHECK(request.norm &&
              (request.token_bytes + 512) * ALLSUM_MAX_RANKS > terms.regions.push_bytes);
      }
    }
  }
}

// Every all-reduce kernel runs. A budget of one block lets small inputs reach them all.
#include "csrc/comm/registry.h"
#include "tests/harness/harness.h"

// Returns a bit for the variant that the call will use.
static allsum_terms terms_of(const allsum_comm *handle) {
  allsum_communicator *comm = NULL;
  CHECK_OK(allsum_lock(handle, ALLSUM_OPEN, &comm));
  allsum_terms terms = comm->terms;
  allsum_unlock(comm);
  return terms;
}

static uint64_t variant_of(const allsum_comm *comm, trial_spec spec) {
  allsum_request request = {
      .method = {spec.algorithm, spec.mode == PUSH ? ALLSUM_PUSH : ALLSUM_PULL},
      .tokens = 1,
      .token_bytes = spec.hidden * ref_element_bytes(spec.dtype),
      .norm = spec.fusion != PLAIN};
  allsum_route route;
  allsum_terms terms = terms_of(comm);
  CHECK_OK(allsum_plan_route(&terms, &request, &route));
  return UINT64_C(1) << route.grid.variant;
}

// Returns the variants that ran, on rows of up to `most_bytes`.
static uint64_t check_depths(rig_rank *self, allsum_comm *comm, trial_spec spec, size_t most_bytes,
                             size_t alignments) {
  uint64_t ran = 0;
  for (size_t bytes = 6976; bytes < most_bytes; bytes *= 2) {
    spec.hidden = bytes / ref_element_bytes(spec.dtype);
    if (ran & variant_of(comm, spec)) continue;
    ran |= variant_of(comm, spec);
    for (spec.misalignment = 0; spec.misalignment < alignments; spec.misalignment++) {
      check_trial(self, comm, spec);
    }
  }
  return ran;
}

static void check_exchange(rig_rank *self, allsum_comm *comm, allsum_exchange exchange,
                           trial_spec spec) {
  uint64_t ran = check_depths(self, comm, spec, 64 << 10, spec.fusion == LLAMA ? 1 : 2);
  for (int i = 0; i < ALLSUM_VARIANTS; i++) {
    bool exists = spec.fusion != PLAIN || allsum_variants[i].depth != ALLSUM_WIDE_DEPTH;
    CHECKF((ran >> i & 1) == (exists && (terms_of(comm).variants[exchange] >> i & 1)),
           "variant %d was missed by %s", i, trial_describe(&spec));
  }
}

static void check_narrow_kinds(rig_rank *self, allsum_comm *comm, allsum_exchange exchange) {
  trial_spec spec = {.dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .tokens = 1};
  spec = with_method(spec, (int)exchange);
  for (allsum_format format = ALLSUM_FP8_STATIC; format <= ALLSUM_NVFP4; format++) {
    bool has_group = format == ALLSUM_FP8_PER_GROUP || format == ALLSUM_FP8_PER_GROUP_UE8M0;
    spec.quant.format = format;
    spec.quant.group = has_group ? 32 : 0;
    check_depths(self, comm, spec, 32 << 10, 1);
  }
  spec.quant.format = 0;
  spec.moe.top_k = 2;
  check_depths(self, comm, spec, 32 << 10, 1);
}

static void run_variants(rig_rank *self) {
  allsum_config config = test_config();
  config.max_blocks = 1;
  config.workspace_bytes = 8 << 20;
  allsum_comm *comm = rig_comm(self, &config);
  for (allsum_exchange exchange = 0; exchange < ALLSUM_EXCHANGE_push_parts; exchange++) {
    for (allsum_dtype dtype = ALLSUM_FLOAT16; dtype <= ALLSUM_FLOAT32; dtype++) {
      trial_spec spec = with_method((trial_spec){.dtype = dtype, .tokens = 1}, (int)exchange);
      check_exchange(self, comm, exchange, spec);
      spec.fusion = LLAMA;
      check_exchange(self, comm, exchange, spec);
      spec.fusion = BIASED;
      check_exchange(self, comm, exchange, spec);
    }
    check_narrow_kinds(self, comm, exchange);
  }
  CHECK_OK(allsum_comm_destroy(comm));
}

TEST(variants, for_2_ranks) { on_ranks(2, run_variants); }
TEST(variants, for_up_to_4_ranks) { on_ranks(3, run_variants); }
TEST(variants, for_up_to_8_ranks) { on_ranks(7, run_variants); }
TEST(variants, for_up_to_16_ranks) { on_ranks(9, run_variants); }

#include "tests/soak/round.h"

#include <inttypes.h>
#include <stdlib.h>

#include "support/launcher/backend.h"
#include "tests/harness/probes.h"

enum { MOST_RUNS = 32, LEAST_LANE_KINDS = 2, MOST_EAGER_CALLS = 8, CHECK_BLOCKS = 8 };

// Several must fit on the GPU under the default max_blocks.
static void make_comms(soaker *s, soak_round *r) {
  allsum_config config = s->options.config;
  r->comm_count = draw_shared(s, 2) ? 1 : 1 + draw_shared(s, s->options.most_comms);
  if (r->comm_count == 1 && job_is_simulated()) config.max_blocks = 1 << draw_shared(s, 5);
  for (size_t i = 0; i < r->comm_count; i++) r->comms[i] = job_new_comm(s->self, &config);
}

// A run keeps to one communicator. CUDA may run a graph's branches in turn, in any order, so two
// communicators in one graph could deadlock.
static void make_lanes(soaker *s, soak_round *r, size_t kinds) {
  r->lane_count = r->comm_count + SPARE_LANES;
  size_t each = kinds / r->lane_count < LEAST_LANE_KINDS ? LEAST_LANE_KINDS : kinds / r->lane_count;
  r->kind_count = each * r->lane_count;
  r->kinds = soak_allocate(r->kind_count, sizeof *r->kinds);
  r->wrong_words = gpu_alloc(r->kind_count * sizeof *r->wrong_words);
  CU_CHECK(MemsetD8Async, (CUdeviceptr)r->wrong_words, 0, r->kind_count * sizeof *r->wrong_words,
           s->self->stream);
  // Under PDL a check holds its SMs while the call before it waits.
  unsigned check_blocks = r->comm_count > 1 ? 1 : CHECK_BLOCKS;
  for (size_t i = 0; i < r->lane_count; i++) {
    allsum_comm *comm = r->comms[i < r->comm_count ? i : draw_shared(s, r->comm_count)];
    for (size_t k = i * each; k < (i + 1) * each; k++) {
      r->kinds[k] = kind_new(s, comm, r->wrong_words + k, check_blocks);
    }
    r->lanes[i] = (lane){r->kinds + i * each, each, gpu_new_stream(), gpu_new_stream(), NULL};
    CU_CHECK(EventCreate, &r->lanes[i].event, CU_EVENT_DISABLE_TIMING);
  }
}

static const lane *draw_lane(soaker *s, const soak_round *r) {
  return &r->lanes[draw_shared(s, r->lane_count)];
}

// More kinds make for more and longer runs.
static void make_runs(soaker *s, soak_round *r, size_t kinds) {
  size_t pairs = 1 + kinds / 4 < MOST_RUN_CALLS / 2 ? 1 + kinds / 4 : MOST_RUN_CALLS / 2;
  r->run_count = 1 + kinds / 3 < MOST_RUNS ? 1 + kinds / 3 : MOST_RUNS;
  r->runs = soak_allocate(r->run_count, sizeof *r->runs);
  for (size_t i = 0; i < r->run_count; i++) run_draw(s, &r->runs[i], draw_lane(s, r), 2 * pairs);
}

static void make_last_calls(soaker *s, soak_round *r) {
  allsum_comm *comm = r->comms[draw_shared(s, r->comm_count)];
  trial_spec spec = draw_spec(s);
  for (int i = 0; i < LAST_CALLS; i++, spec.seed++) r->last_calls[i] = lasting_trial(s, comm, spec);
}

void round_begin(soaker *s, soak_round *r, size_t kinds) {
  *r = (soak_round){0};
  make_comms(s, r);
  make_lanes(s, r, kinds);
  make_runs(s, r, kinds);
  make_last_calls(s, r);
  job_barrier(s->self);  // on a shared GPU, an allocation may wait for a peer's kernel
}

// Later work on the other streams would then overtake it, but for the library's ordering.
static void hold_back_a_lane(soaker *s, const soak_round *r) {
  probe_args args = {.delay_ns = draw_own(s, job_is_simulated() ? 2000000 : 50000)};
  CUstream stream = r->lanes[draw_own(s, r->lane_count)].stream;
  gpu_launch(s->check_and_refill, 1, 32, &args, false, stream);
}

void round_step(soaker *s, soak_round *r) {
  if (draw_own(s, 4) == 0) hold_back_a_lane(s, r);
  if (draw_shared(s, 2)) {
    run *stored = &r->runs[draw_shared(s, r->run_count)];
    run_issue(s, stored);
    r->calls += stored->count;
    return;
  }
  size_t most = r->runs->count < MOST_EAGER_CALLS ? r->runs->count : MOST_EAGER_CALLS;
  const lane *on = draw_lane(s, r);
  run fresh;
  run_draw(s, &fresh, on, 2 * (1 + (size_t)draw_shared(s, most / 2)));
  run_issue_eagerly(s, &fresh);
  r->calls += fresh.count;
}

void round_check(const soaker *s, const soak_round *r) {
  for (size_t i = 0; i < r->lane_count; i++) CU_CHECK(StreamSynchronize, r->lanes[i].stream);
  for (size_t i = 0; i < r->comm_count; i++) {
    if (r->comms[i] && allsum_comm_status(r->comms[i], NULL) != ALLSUM_OK) {
      soak_fail(s, "communicator %zu of %zu: %s", i, r->comm_count, allsum_last_error());
    }
  }
  uint32_t *wrong_words = soak_allocate(r->kind_count, sizeof *wrong_words);
  gpu_download(wrong_words, r->wrong_words, r->kind_count * sizeof *wrong_words, s->self->stream);
  for (size_t i = 0; i < r->kind_count; i++) {
    if (wrong_words[i] == 0) continue;
    soak_fail(s, "%" PRIu32 " wrong words in %s", wrong_words[i],
              trial_describe(&r->kinds[i].trial->spec));
  }
  free(wrong_words);
}

void round_destroy_graphs(soak_round *r) {
  for (size_t i = 0; i < r->run_count; i++) run_destroy_graphs(&r->runs[i]);
}

void round_free(const soaker *s, soak_round *r) {
  job_barrier(s->self);  // on a shared GPU, a free may wait for a peer's kernel
  round_destroy_graphs(r);
  for (size_t i = 0; i < r->lane_count; i++) {
    CU_CHECK(StreamDestroy, r->lanes[i].stream);
    CU_CHECK(StreamDestroy, r->lanes[i].branch);
    CU_CHECK(EventDestroy, r->lanes[i].event);
  }
  for (size_t i = 0; i < r->kind_count; i++) kind_free(&r->kinds[i]);
  for (int i = 0; i < LAST_CALLS; i++) trial_free(r->last_calls[i]);
  gpu_free(r->wrong_words);
  free(r->kinds);
  free(r->runs);
}

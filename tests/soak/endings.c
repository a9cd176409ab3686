// The ways in which a round's communicators come to be destroyed.
#include <string.h>

#include "support/launcher/backend.h"
#include "tests/soak/round.h"

static const double LATENESS_S = 0.02;

enum { MOST_DRIVER_CALLS = 6 };

// Each rank has an order of its own, and destroys its graphs before or after.
static void destroy_comms(soak_state *s, soak_round *r) {
  if (draw_own(s, 2)) round_destroy_graphs(r);
  size_t first = draw_own(s, r->comm_count);
  for (size_t i = 0; i < r->comm_count; i++) {
    allsum_comm **comm = &r->comms[(first + i) % r->comm_count];
    if (allsum_comm_destroy(*comm) != ALLSUM_OK) soak_fail(s, "%s", allsum_last_error());
    *comm = NULL;
  }
}

static void require_poisoned(const soak_state *s, trial *t, const char *what) {
  trial_fetch(t, s->self->stream);
  if (!trial_is_poisoned(t)) soak_fail(s, "%s did not give NaN", what);
}

// ---- Destroy with calls queued ------------------------------------------------------------------

static CUgraphExec capture_last_calls(const soak_state *s, const soak_round *r) {
  gpu_begin_capture(s->self->stream);
  for (int i = 0; i < LAST_CALLS; i++) ALLSUM_CHECK(trial_call(r->last_calls[i], s->self->stream));
  return gpu_end_capture(s->self->stream);
}

// Some ranks then replay a graph, while the late one may still be in its last call.
static void destroy_ahead_of_a_late_rank(soak_state *s, soak_round *r) {
  CUgraphExec stale = draw_own(s, 2) ? capture_last_calls(s, r) : NULL;
  if ((int)draw_shared(s, (size_t)s->self->size) == s->self->rank) job_sleep(LATENESS_S);
  for (uint32_t steps = 1 + draw_shared(s, 2); steps > 0; steps--) round_step(s, r);
  destroy_comms(s, r);
  if (stale) {
    CU_CHECK(GraphLaunch, stale, s->self->stream);
    CU_CHECK(GraphExecDestroy, stale);
    for (int i = 0; i < LAST_CALLS; i++) {
      require_poisoned(s, r->last_calls[i], "a replay after destroy");
    }
  }
  round_check(s, r);
}

// ---- A call that only some ranks lose -----------------------------------------------------------

typedef enum { MADE, SKIPPED, REFUSED, BROKEN_BY_DRIVER } call_result;

static call_result make_call(const soak_state *s, const trial *t) {
  return trial_call(t, s->self->stream) == ALLSUM_OK ? MADE : REFUSED;
}

// The library may make fewer driver calls, or not need this one's success.
static call_result call_with_failing_driver(soak_state *s, const trial *t) {
  sim_fail_call(NULL, 1 + (int)draw_own(s, MOST_DRIVER_CALLS));
  call_result result = make_call(s, t);
  sim_fail_call(NULL, 0);
  return result == MADE ? MADE : BROKEN_BY_DRIVER;
}

static call_result lose_call(soak_state *s, const trial *t, bool by_driver) {
  if (by_driver) return call_with_failing_driver(s, t);
  skip_call(s, t, s->self->stream);
  return SKIPPED;
}

static bool is_untouched(const trial *t) { return !memcmp(t->after, t->before, t->bytes); }

// A driver call can fail when kernels are already on their way. Then the call's own output may hold
// anything, and any part of a peer's may be right.
static void check_lost_call(const soak_state *s, trial *t, call_result result, bool by_driver) {
  trial_fetch(t, s->self->stream);
  if (result == BROKEN_BY_DRIVER) return;
  if (result == MADE ? trial_is_poisoned_from(t, by_driver ? t->spec.tokens : 0)
                     : is_untouched(t)) {
    return;
  }
  soak_fail(s, "after a call was lost on some ranks, %s left wrong values",
            trial_describe(&t->spec));
}

// At least one rank loses the first of the last calls, and at least one does not.
static void lose_a_call_on_some_ranks(soak_state *s, soak_round *r) {
  job_rank *self = s->self;
  round_check(s, r);
  job_barrier(self);  // or the failure could cut short a slower rank's earlier calls
  uint32_t losers = 1 + draw_shared(s, ((size_t)1 << self->size) - 2);
  bool by_driver = draw_shared(s, 3) == 0 && job_is_simulated();
  bool is_captured = draw_own(s, 2);
  call_result results[LAST_CALLS];
  if (is_captured) gpu_begin_capture(self->stream);
  for (int i = 0; i < LAST_CALLS; i++) {
    bool loses = i == 0 && (losers >> self->rank & 1);
    results[i] = loses ? lose_call(s, r->last_calls[i], by_driver) : make_call(s, r->last_calls[i]);
  }
  if (is_captured) {
    CUgraphExec graph = gpu_end_capture(self->stream);
    CU_CHECK(GraphLaunch, graph, self->stream);
    CU_CHECK(GraphExecDestroy, graph);
  }
  for (int i = 0; i < LAST_CALLS; i++) check_lost_call(s, r->last_calls[i], results[i], by_driver);
  bool is_lost = job_max(self, results[0] != MADE) > 0;
  allsum_status status = allsum_comm_status(r->last_calls[0]->comm, NULL);
  if (by_driver ? (status != ALLSUM_OK) != is_lost : status != ALLSUM_ERROR_MISMATCH) {
    soak_fail(s, "ranks 0x%x were to lose a call, and %s did, but the status is %s", losers,
              is_lost ? "some" : "none", allsum_status_name(status));
  }
  destroy_comms(s, r);
}

void round_end(soak_state *s, soak_round *r) {
  if (draw_shared(s, 2) && s->self->size > 1) {
    lose_a_call_on_some_ranks(s, r);
  } else {
    destroy_ahead_of_a_late_rank(s, r);
  }
}

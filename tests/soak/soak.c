#include "tests/soak/soak.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "csrc/base/arithmetic.h"
#include "support/launcher/backend.h"
#include "tests/harness/kernels.h"
#include "tests/soak/round.h"

enum { CALLS_PER_CHECK = 10000, SHORT_ROUND_CALLS = 200, SHORT_ROUND_CASES = 12 };

// A round takes seconds to set up on a GPU. Short ones, with few cases, add endings cheaply.
static uint64_t run_round(soak_state *s, uint64_t calls_left) {
  uint64_t calls = MIN(s->options.round_calls, calls_left);
  size_t cases = s->options.cases;
  if (s->round % 2) {
    calls = draw_shared(s, 1 + MIN(calls, SHORT_ROUND_CALLS));
    cases = MIN(cases, SHORT_ROUND_CASES);
  }
  soak_round r;
  round_begin(s, &r, cases);
  for (uint64_t next_check = CALLS_PER_CHECK; r.calls < calls;) {
    round_step(s, &r);
    if (r.calls < next_check) continue;
    round_check(s, &r);
    next_check += CALLS_PER_CHECK;
  }
  round_end(s, &r);
  round_free(s, &r);
  return r.calls;
}

// What a graph or a peer kept alive is freed by a later init or destroy: the peer's mapping by one,
// and the memory behind it by the next. A communicator of one rank leaves nothing of its own.
static sim_resources settled_resources(const soak_state *s) {
  for (int pass = 0; pass < 2; pass++) {
    allsum_comm *alone = NULL;
    job_sleep(0.01);  // for the destructors of user objects
    job_barrier(s->self);
    ALLSUM_CHECK(allsum_comm_init_all(&alone, 1, &s->self->device, &s->options.config));
    ALLSUM_CHECK(allsum_comm_destroy(alone));
  }
  return sim_live_resources();
}

static void check_for_leaks(const soak_state *s, sim_resources before) {
  sim_resources now = settled_resources(s);
  // Local states that graphs have referred to stay, for as many communicators as lived at once.
  int spares = now.events - before.events;
  if (spares >= 0 && spares <= MOST_COMMS) {
    now.events -= spares;
    now.allocations -= spares;
    now.host_registrations -= spares;
  }
  if (!memcmp(&now, &before, sizeof now)) return;
  soak_fail(s,
            "leaked %d contexts, %d allocations, %d imports, %d registrations, %d streams, "
            "%d events, %d graphs, %d user objects and %d libraries",
            now.contexts - before.contexts, now.allocations - before.allocations,
            now.imports - before.imports, now.host_registrations - before.host_registrations,
            now.streams - before.streams, now.events - before.events, now.graphs - before.graphs,
            now.user_objects - before.user_objects, now.libraries - before.libraries);
}

// On a small GPU, a communicator that waits behind a gate gets one block, and so needs none.
void soak_use_machine(soak_machine machine) {
  static const sim_machine machines[SOAK_MACHINES] = {
      [SOAK_LARGER_GPUS] = {.sms = 24}, [SOAK_ONE_SHARED_GPU] = {.gpus = 1, .sms = 132}};
  if (job_is_simulated()) sim_use(&machines[machine]);
}

void soak(job_rank *self, soak_options options) {
  soak_state s = {
      .self = self,
      .options = options,
      .check_and_refill = gpu_kernel(test_image, "check_and_refill"),
      .shared_random = options.seed * 0x9E3779B97F4A7C15,
      .own_random = (options.seed * 17 + (uint64_t)self->rank + 1) * 0xD6E8FEB86659FD93};
  sim_resources before = job_is_simulated() ? settled_resources(&s) : (sim_resources){0};
  double start = job_seconds();
  for (uint64_t calls = 0; calls < options.calls; s.round++) {
    calls += run_round(&s, options.calls - calls);
    if (options.shows_progress && self->rank == 0) {
      (void)fprintf(stderr, "%" PRIu64 " calls in %.0f s\n", calls, job_seconds() - start);
    }
  }
  if (job_is_simulated()) check_for_leaks(&s, before);
}

// The collectives among one another, and on ranks that are far apart in time.
#include "tests/harness/collective.h"
#include "tests/harness/harness.h"
#include "tests/harness/kernels.h"

// A collective, a fused all-reduce, or with neither a barrier.
typedef struct {
  collective *plain;
  trial *fused;
} step;

enum { FUSED_STEPS = 3, STEPS = REF_KINDS + FUSED_STEPS + 1 };

static void draw_steps(job_rank *self, allsum_comm *comm, uint64_t *random, step *steps) {
  memset(steps, 0, STEPS * sizeof *steps);
  for (ref_kind kind = 0; kind < REF_KINDS; kind++) {
    steps[kind].plain = collective_new(comm, self->stream,
                                       collective_draw_spec(random, self, kind, scaled(8192, 300)));
  }
  for (int i = 0; i < FUSED_STEPS; i++) {
    trial_spec spec = {.dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .pdl = ALLSUM_PDL, .hidden = 512};
    spec.tokens = 1 + random_below(random, scaled(40, 3));
    spec = with_method(spec, (int)random_below(random, METHODS));
    steps[REF_KINDS + i].fused = trial_new(comm, self->stream, spec);
  }
}

static void call_shuffled(job_rank *self, allsum_comm *comm, uint64_t *random, step *steps) {
  for (size_t left = STEPS; left > 0; left--) {
    size_t index = random_below(random, left);
    step next = steps[index];
    steps[index] = steps[left - 1];
    steps[left - 1] = next;
    CHECK_OK(next.plain   ? collective_call(next.plain, self->stream)
             : next.fused ? trial_call(next.fused, self->stream)
                          : allsum_barrier(comm, self->stream));
  }
}

static void reseed_steps(job_rank *self, uint64_t *random, const step *steps) {
  for (const step *s = steps; s < steps + STEPS; s++) {
    if (s->plain) collective_reseed(s->plain, random_below(random, UINT32_MAX), self->stream);
    if (s->fused) trial_reseed(s->fused, random_below(random, UINT32_MAX), self->stream);
  }
}

static void check_steps(job_rank *self, const step *steps) {
  for (const step *s = steps; s < steps + STEPS; s++) {
    if (s->plain) collective_check(s->plain, self->stream);
    if (s->fused) check_result(s->fused, self->stream);
  }
}

// Replays of a graph alternate with eager calls in other orders.
static void check_mixture(job_rank *self, allsum_comm *comm, uint64_t random) {
  step steps[STEPS];
  draw_steps(self, comm, &random, steps);
  gpu_begin_capture(self->stream);
  call_shuffled(self, comm, &random, steps);
  CUgraphExec graph = gpu_end_capture(self->stream);
  for (int round = 0; round < 4; round++) {
    reseed_steps(self, &random, steps);
    if ((int)random_below(&random, (size_t)self->size) == self->rank) job_sleep(1e-3);
    if (round == 2) {
      call_shuffled(self, comm, &random, steps);
    } else {
      CU_CHECK(GraphLaunch, graph, self->stream);
    }
    check_steps(self, steps);
  }
  CU_CHECK(GraphExecDestroy, graph);
  for (const step *s = steps; s < steps + STEPS; s++) {
    if (s->plain) collective_free(s->plain);
    if (s->fused) trial_free(s->fused);
  }
}

RANK_TEST(collectives, mix_with_fused_calls_in_graphs_on_either_transport, 4) {
  allsum_config config = test_config();
  config.workspace_bytes = 4 << 20;
  for (config.transport = ALLSUM_TRANSPORT_PEER; config.transport <= ALLSUM_TRANSPORT_HOST;
       config.transport++) {
    allsum_comm *comm = job_new_comm(self, &config);
    for (uint64_t seed = 0; seed < scaled(10, 4); seed++) {
      check_mixture(self, comm, 2 * seed + config.transport);
    }
    CHECK_OK(allsum_comm_destroy(comm));
  }
}

// The senders need nothing from the receivers, and queue many calls before those make their first.
static void outrun_receivers(job_rank *self, allsum_comm *comm, ref_kind kind, int method) {
  enum { CALLS = 8, ROOT = 1 };
  collective_spec spec = {.call = {.kind = kind,
                                   .dtype = ALLSUM_INT32,
                                   .root = ROOT,
                                   .tokens = 1,
                                   .hidden = scaled(4096, 200)},
                          .own.pdl = ALLSUM_PDL | ALLSUM_PDL_EARLY_TRIGGER};
  collective *calls[CALLS];
  for (int i = 0; i < CALLS; i++) {
    spec.seed = (uint64_t)method * CALLS + (uint64_t)i;
    calls[i] = collective_new(comm, self->stream, collective_with_method(spec, method));
  }
  bool root_sends = kind == REF_BROADCAST || kind == REF_SCATTER;
  bool is_slow = (self->rank == ROOT) != root_sends;
  job_barrier(self);
  for (int i = 0; i < CALLS; i++) {
    if (is_slow) job_sleep((i == 0 ? 2e-3 : 2e-4) * (1 + self->rank));
    CHECK_OK(collective_call(calls[i], self->stream));
  }
  for (int i = 0; i < CALLS; i++) collective_check(calls[i], self->stream);
  for (int i = 0; i < CALLS; i++) collective_free(calls[i]);
}

COMM_TEST(collectives, let_no_sender_overrun_a_slow_receiver, 3) {
  for (ref_kind kind = 0; kind < REF_KINDS; kind++) {
    for (int method = 1; ref_has_root(kind) && method < COLLECTIVE_METHODS; method++) {
      outrun_receivers(self, comm, kind, method);
    }
  }
}

static void wait_for_late_host(job_rank *self, allsum_comm *comm, int late) {
  if (self->rank != late) {
    CHECK_OK(allsum_barrier(comm, self->stream));
    job_sleep(0.01);
    CHECK(gpu_cu.StreamQuery(self->stream) == CUDA_ERROR_NOT_READY);
  }
  job_barrier(self);
  if (self->rank == late) CHECK_OK(allsum_barrier(comm, self->stream));
  CU_CHECK(StreamSynchronize, self->stream);
}

// The late rank makes the call at once, behind a kernel that lets its successor start early.
static void wait_for_late_stream(job_rank *self, allsum_comm *comm, int late, CUfunction stall) {
  test_kernel_args args = {.delay_ns = 20000000};
  double start = job_max(self, job_seconds());
  if (self->rank == late) gpu_launch(stall, 1, 32, &args, false, self->stream);
  CHECK_OK(allsum_barrier(comm, self->stream));
  CU_CHECK(StreamSynchronize, self->stream);
  CHECKF(job_seconds() - start > 0.9e-9 * args.delay_ns, "passed after %g s",
         job_seconds() - start);
}

COMM_TEST(collectives, the_barrier_holds_every_stream_back, 3) {
  CUfunction stall = gpu_kernel(test_image, "late_copy");
  for (int late = 0; late < self->size; late++) {
    wait_for_late_host(self, comm, late);
    wait_for_late_stream(self, comm, late, stall);
  }
  CHECK_OK(allsum_comm_status(comm, NULL));
}

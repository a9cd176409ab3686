#include "tests/soak/round.h"

#include <inttypes.h>
#include <stdlib.h>

#include "csrc/base/arithmetic.h"
#include "support/launcher/backend.h"
#include "tests/harness/kernels.h"

enum { MOST_SEQUENCES = 32, LEAST_CASES_PER_STREAM = 2, MOST_EAGER_CALLS = 8, CHECK_BLOCKS = 8 };

// Several must fit on the GPU under the default max_blocks.
static void make_comms(soak_state *s, soak_round *r) {
  allsum_config config = s->options.config;
  r->comm_count = draw_shared(s, 2) ? 1 : 1 + draw_shared(s, s->options.most_comms);
  if (r->comm_count == 1 && job_is_simulated()) config.max_blocks = 1 << draw_shared(s, 5);
  for (size_t i = 0; i < r->comm_count; i++) r->comms[i] = job_new_comm(s->self, &config);
}

// A sequence keeps to one communicator. CUDA may run a graph's branches in turn, in any order, so
// two communicators in one graph could deadlock.
static void make_streams(soak_state *s, soak_round *r, size_t cases) {
  r->stream_count = r->comm_count + SPARE_STREAMS;
  size_t each = MAX(cases / r->stream_count, LEAST_CASES_PER_STREAM);
  r->case_count = each * r->stream_count;
  r->cases = test_malloc(r->case_count * sizeof *r->cases);
  r->wrong_words = gpu_alloc(r->case_count * sizeof *r->wrong_words);
  CU_CHECK(MemsetD8Async, (CUdeviceptr)r->wrong_words, 0, r->case_count * sizeof *r->wrong_words,
           s->self->stream);
  // Under PDL a check holds its SMs while the call before it waits.
  unsigned check_blocks = r->comm_count > 1 ? 1 : CHECK_BLOCKS;
  for (size_t i = 0; i < r->stream_count; i++) {
    allsum_comm *comm = r->comms[i < r->comm_count ? i : draw_shared(s, r->comm_count)];
    for (size_t c = i * each; c < (i + 1) * each; c++) {
      r->cases[c] = case_new(s, comm, r->wrong_words + c, check_blocks);
    }
    r->streams[i] =
        (stream_pair){r->cases + i * each, each, gpu_new_stream(), gpu_new_stream(), NULL};
    CU_CHECK(EventCreate, &r->streams[i].event, CU_EVENT_DISABLE_TIMING);
  }
}

static const stream_pair *draw_streams(soak_state *s, const soak_round *r) {
  return &r->streams[draw_shared(s, r->stream_count)];
}

// More cases make for more and longer sequences.
static void make_sequences(soak_state *s, soak_round *r, size_t cases) {
  size_t pairs = MIN(1 + cases / 4, MOST_SEQUENCE_CALLS / 2);
  r->sequence_count = MIN(1 + cases / 3, MOST_SEQUENCES);
  r->sequences = test_malloc(r->sequence_count * sizeof *r->sequences);
  for (size_t i = 0; i < r->sequence_count; i++) {
    sequence_draw(s, &r->sequences[i], draw_streams(s, r), 2 * pairs);
  }
}

static void make_last_calls(soak_state *s, soak_round *r) {
  allsum_comm *comm = r->comms[draw_shared(s, r->comm_count)];
  trial_spec spec = draw_spec(s);
  for (int i = 0; i < LAST_CALLS; i++, spec.seed++) r->last_calls[i] = kept_trial(s, comm, spec);
}

void round_begin(soak_state *s, soak_round *r, size_t cases) {
  *r = (soak_round){0};
  make_comms(s, r);
  make_streams(s, r, cases);
  make_sequences(s, r, cases);
  make_last_calls(s, r);
  job_barrier(s->self);  // on a shared GPU, an allocation may wait for a peer's kernel
}

// Later work on the other streams would then overtake it, but for the library's ordering.
static void delay_a_stream(soak_state *s, const soak_round *r) {
  test_kernel_args args = {.delay_ns = draw_own(s, job_is_simulated() ? 2000000 : 50000)};
  CUstream stream = r->streams[draw_own(s, r->stream_count)].stream;
  gpu_launch(s->check_and_refill, 1, 32, &args, false, stream);
}

void round_step(soak_state *s, soak_round *r) {
  if (draw_own(s, 4) == 0) delay_a_stream(s, r);
  if (draw_shared(s, 2)) {
    sequence *stored = &r->sequences[draw_shared(s, r->sequence_count)];
    sequence_issue(s, stored);
    r->calls += stored->count;
    return;
  }
  size_t most = MIN(r->sequences->count, MOST_EAGER_CALLS);
  const stream_pair *on = draw_streams(s, r);
  sequence fresh;
  sequence_draw(s, &fresh, on, 2 * (1 + (size_t)draw_shared(s, most / 2)));
  sequence_issue_eagerly(s, &fresh);
  r->calls += fresh.count;
}

void round_check(const soak_state *s, const soak_round *r) {
  for (size_t i = 0; i < r->stream_count; i++) CU_CHECK(StreamSynchronize, r->streams[i].stream);
  for (size_t i = 0; i < r->comm_count; i++) {
    if (r->comms[i] && allsum_comm_status(r->comms[i], NULL) != ALLSUM_OK) {
      soak_fail(s, "communicator %zu of %zu: %s", i, r->comm_count, allsum_last_error());
    }
  }
  uint32_t *wrong_words = test_malloc(r->case_count * sizeof *wrong_words);
  gpu_download(wrong_words, r->wrong_words, r->case_count * sizeof *wrong_words, s->self->stream);
  for (size_t i = 0; i < r->case_count; i++) {
    if (wrong_words[i] == 0) continue;
    soak_fail(s, "%" PRIu32 " wrong words in %s", wrong_words[i],
              trial_describe(&r->cases[i].trial->spec));
  }
  free(wrong_words);
}

void round_destroy_graphs(soak_round *r) {
  for (size_t i = 0; i < r->sequence_count; i++) sequence_destroy_graphs(&r->sequences[i]);
}

void round_free(const soak_state *s, soak_round *r) {
  job_barrier(s->self);  // on a shared GPU, a free may wait for a peer's kernel
  round_destroy_graphs(r);
  for (size_t i = 0; i < r->stream_count; i++) {
    CU_CHECK(StreamDestroy, r->streams[i].stream);
    CU_CHECK(StreamDestroy, r->streams[i].branch);
    CU_CHECK(EventDestroy, r->streams[i].event);
  }
  for (size_t i = 0; i < r->case_count; i++) case_free(&r->cases[i]);
  for (int i = 0; i < LAST_CALLS; i++) trial_free(r->last_calls[i]);
  gpu_free(r->wrong_words);
  free(r->cases);
  free(r->sequences);
}

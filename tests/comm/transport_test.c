// The workspace in host memory. The collectives' tests of graphs and failures run on it too.
#include <stdlib.h>

#include "tests/harness/collective.h"
#include "tests/harness/harness.h"
#include "tests/soak/soak.h"

static allsum_config config_for(allsum_transport transport) {
  allsum_config config = test_config();
  config.transport = transport;
  config.workspace_bytes = 4 << 20;  // a container's /dev/shm may have only 64 MiB
  return config;
}

// Every method with every fusion; the other factors are drawn.
static void sample_all_reduces(job_rank *self, allsum_comm *comm, uint64_t *random) {
  static const unsigned fusions[] = {PLAIN, LLAMA,
                                     PRE_POST | WITH_GEMMA_OFFSET | WITH_FP32_WEIGHTS};
  static const size_t hiddens[] = {256, 1237, 2880};
  for (size_t i = 0; i < METHODS * COUNT(fusions); i++) {
    trial_spec spec = {.fusion = fusions[i / METHODS]};
    spec.dtype = float_dtype(random_below(random, 3));
    spec.aliasing = (aliasing)random_below(random, ALIASINGS);
    spec.pdl = random_below(random, 4);
    spec.tokens = 1 + random_below(random, scaled(64, 3));
    spec.hidden = hiddens[random_below(random, COUNT(hiddens))];
    check_trial(self, comm, with_method(spec, (int)(i % METHODS)));
  }
}

static void sample_collectives(job_rank *self, allsum_comm *comm, uint64_t *random) {
  for (ref_kind kind = 0; kind < REF_KINDS; kind++) {
    for (int method = 0; method < COLLECTIVE_METHODS; method++) {
      collective_spec spec = collective_draw_spec(random, self, kind, scaled(8192, 200));
      check_collective(self, comm, collective_with_method(spec, method));
    }
  }
}

static void run_on_host(job_rank *self) {
  allsum_config config = config_for(ALLSUM_TRANSPORT_HOST);
  allsum_comm *comm = job_new_comm(self, &config);
  uint64_t random = (uint64_t)self->size;
  sample_all_reduces(self, comm, &random);
  sample_collectives(self, comm, &random);
  allsum_info info = info_of(comm);
  CHECK(info.transport == ALLSUM_TRANSPORT_HOST);
  CHECK(info.one_shot.zero_copy == 0 && info.two_shot.zero_copy == 0);
  CHECK_OK(allsum_comm_destroy(comm));
  soak(self, (soak_options){.seed = random,
                            .calls = scaled(3000, 30),
                            .round_calls = scaled(2000, 20),
                            .cases = scaled(30, 10),
                            .most_bytes = scaled(128 << 10, 8 << 10),
                            .most_comms = 1,
                            .config = config});
}

TEST(transport, host_is_exact_on_2_ranks) { on_ranks(2, run_on_host); }
TEST(transport, host_is_exact_on_5_ranks) { on_ranks(5, run_on_host); }

static void check_choice(job_rank *self, const char *variable, allsum_transport field,
                         allsum_transport chosen) {
  setenv("ALLSUM_TRANSPORT", variable, 1);
  allsum_config config = config_for(field);
  config.workspace_bytes = 0;
  allsum_comm *comm = job_new_comm(self, &config);
  allsum_info info = info_of(comm);
  CHECK(info.transport == chosen && info.nodes == 1);
  CHECK(info.workspace_bytes == (chosen == ALLSUM_TRANSPORT_HOST ? 16 << 20 : 128 << 20));
  check_trial(self, comm, small_call);
  CHECK_OK(allsum_comm_destroy(comm));
}

static allsum_status try_init(job_rank *self, const char *variable, allsum_transport field) {
  setenv("ALLSUM_TRANSPORT", variable, 1);
  allsum_config config = config_for(field);
  allsum_comm *comm = NULL;
  return allsum_comm_init(&comm, self->rank, self->size, job_all_gather, self, &config);
}

RANK_TEST(transport, is_a_setting_that_ranks_must_agree_on, 2) {
  check_choice(self, "auto", ALLSUM_TRANSPORT_AUTO, ALLSUM_TRANSPORT_PEER);
  check_choice(self, " Host ", ALLSUM_TRANSPORT_AUTO, ALLSUM_TRANSPORT_HOST);
  check_choice(self, "host", ALLSUM_TRANSPORT_PEER, ALLSUM_TRANSPORT_PEER);
  CHECK_ERROR(try_init(self, "pigeon", ALLSUM_TRANSPORT_AUTO), ALLSUM_ERROR_ARGUMENT,
              "ALLSUM_TRANSPORT is \"pigeon\"");
  CHECK_ERROR(try_init(self, "", (allsum_transport)3), ALLSUM_ERROR_ARGUMENT, "transport is 3");
  CHECK_ERROR(try_init(self, self->rank ? "host" : "peer", ALLSUM_TRANSPORT_AUTO),
              ALLSUM_ERROR_MISMATCH, "transport");
  CHECK_ERROR(try_init(self, "", self->rank ? ALLSUM_TRANSPORT_AUTO : ALLSUM_TRANSPORT_HOST),
              ALLSUM_ERROR_MISMATCH, "transport");
}

// Rank 0 waits for rank 1, which aborts or else just destroys its communicator.
static void lose_peer(job_rank *self, int method, bool aborts) {
  allsum_config config = config_for(ALLSUM_TRANSPORT_HOST);
  allsum_comm *comm = job_new_comm(self, &config);
  trial *t = trial_new(comm, self->stream, with_method(small_call, method));
  if (self->rank == 0) CHECK_OK(trial_call(t, self->stream));
  job_barrier(self);
  if (self->rank == 0) {
    CHECK_POISONED(t, self->stream);
    CHECK_ERROR(allsum_comm_status(comm, NULL),
                aborts ? ALLSUM_ERROR_ABORTED : ALLSUM_ERROR_RANK_LOST, "rank 1");
  } else if (aborts) {
    CHECK_OK(allsum_comm_abort(comm));
  }
  if (aborts) job_barrier(self);
  free_trial_and_comm(t);
}

RANK_TEST(transport, host_frees_a_kernel_whose_peer_aborts_or_leaves, 2) {
  for (int method = 0; method < 6; method++) lose_peer(self, method, method % 3 == 0);
}

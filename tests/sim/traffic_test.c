// The bytes that cross the links, which only the simulator can count.
#include <math.h>

#include "sim/sim.h"
#include "tests/harness/harness.h"

// Afterwards sim_link_traffic gives the bytes of this call alone.
static void call_and_count_traffic(job_rank *self, trial *t) {
  job_barrier(self);
  if (self->rank == 0) sim_reset_traffic();
  job_barrier(self);
  check_call(t, self->stream);
  job_barrier(self);
}

// What leaves a GPU: its stores to peers, and their loads from it.
static double bytes_sent(const job_rank *self) {
  uint64_t bytes = 0;
  for (int peer = 0; peer < self->size; peer++) {
    if (peer == self->rank) continue;
    bytes += sim_link_traffic(self->rank, peer).written + sim_link_traffic(peer, self->rank).read;
  }
  return (double)bytes;
}

COMM_TESTS(links, carry_only_the_payload, 2, 3, 8) {
  static const trial_spec specs[] = {
      {.dtype = ALLSUM_BFLOAT16, .tokens = 32, .hidden = 4096},
      {.dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .tokens = 46, .hidden = 2880}};
  for (int i = 0; i < 2 * METHODS; i++) {
    trial *t = trial_new(comm, self->stream, with_method(specs[i % 2], i / 2));
    call_and_count_traffic(self, t);
    double message = (double)(t->spec.tokens * t->spec.hidden * 2);
    double share = t->spec.algorithm == ALLSUM_ONE_SHOT ? 1 : 2.0 / self->size;
    double least = message * share * (self->size - 1);
    CHECKF(fabs(bytes_sent(self) / least - 1) <= 0.03, "%s: rank %d sent %.0f bytes, not %.0f",
           trial_describe(&t->spec), self->rank, bytes_sent(self), least);
    trial_free(t);
  }
}

// Over all links, in both directions.
static double bytes_moved(job_rank *self, allsum_comm *comm, trial_spec spec) {
  trial *t = trial_new(comm, self->stream, spec);
  call_and_count_traffic(self, t);
  uint64_t bytes = 0;
  for (int gpu = 0; gpu < self->size; gpu++) {
    for (int owner = 0; owner < self->size; owner++) {
      sim_traffic traffic = sim_link_traffic(gpu, owner);
      if (owner != gpu) bytes += traffic.read + traffic.written;
    }
  }
  trial_free(t);
  return (double)bytes;
}

// `share` is of the bytes that the algorithm needs for the plain tensor.
static void check_share(job_rank *self, allsum_comm *comm, trial_spec spec, double share) {
  spec.mode = PULL;
  spec.tokens = 12;
  spec.hidden = 8192 / ref_element_bytes(spec.dtype);
  int copies = (spec.algorithm == ALLSUM_ONE_SHOT ? self->size : 2) * (self->size - 1);
  double measured = bytes_moved(self, comm, spec) / (12.0 * 8192 * copies);
  CHECKF(fabs(measured / share - 1) <= 0.03, "%s moved %.4f of the plain bytes, not %.4f",
         trial_describe(&spec), measured, share);
}

COMM_TEST(links, carry_less_under_compression, 3) {
  for (size_t i = 0; i < 8; i++) {
    static const double shares[] = {9.0 / 16, 9.0 / 16, 5.0 / 16, 1.0 / 2};
    bool is_bf16 = i / 2 == 3;
    trial_spec spec = {.dtype = is_bf16 ? ALLSUM_FLOAT32 : float_dtype(i / 2),
                       .algorithm = i % 2 ? ALLSUM_TWO_SHOT : ALLSUM_ONE_SHOT,
                       .fusion = (i + i / 2) % 2 ? LLAMA : PLAIN,
                       .compression = is_bf16 ? ALLSUM_COMPRESS_BF16 : ALLSUM_COMPRESS_FP8};
    check_share(self, comm, spec, shares[i / 2]);
  }
}

// The first step is half of two-shot's bytes. The second moves y, or else only codes and scales.
COMM_TEST(links, carry_less_under_sharding, 3) {
  trial_spec spec = {
      .dtype = ALLSUM_BFLOAT16, .algorithm = ALLSUM_TWO_SHOT, .fusion = LLAMA, .sharding = SHARDED};
  check_share(self, comm, spec, 1);
  spec.quant = (trial_quant){.format = ALLSUM_FP8_PER_TOKEN, .without_output = true};
  check_share(self, comm, spec, 0.75);
  spec.quant.format = ALLSUM_FP8_STATIC;
  check_share(self, comm, spec, 0.75);
  spec.quant = (trial_quant){ALLSUM_FP8_PER_GROUP, .group = 128, .without_output = true};
  check_share(self, comm, spec, 0.75 + 1.0 / 128);
  spec.sharding = SCATTERED;
  check_share(self, comm, spec, 0.5);
}

// Like trial.h, for the other collectives: one call's tensors on one rank, in one image with guard
// bytes, and what the CPU reference says they must become.
#pragma once

#include "support/launcher/ranks.h"
#include "support/reference/collectives.h"

typedef struct {
  size_t misalignment;  // in elements
  size_t padding;       // elements between rows
} collective_layout;

// What may differ between ranks.
typedef struct {
  collective_layout input, output;  // in place, the input's serves both
  bool in_place;
  bool passes_unused;  // a real tensor in place of NULL, which the call must leave alone
  unsigned pdl;
} collective_rank_options;

typedef struct {
  ref_collective call;  // `size` is filled in
  allsum_algorithm algorithm;
  allsum_transfer transfer;
  collective_rank_options own;
  uint64_t seed;
  // Overwrites a rank's dense input. That holds floats in (-1, 1) if floats are reduced, and else
  // random bits.
  void (*fill)(const ref_collective *call, int rank, void *values, size_t count);
} collective_spec;

typedef struct {
  size_t offset, stride;  // in bytes
} collective_place;

typedef struct {
  collective_spec spec;
  allsum_comm *comm;
  int rank;
  collective_place input, output;
  size_t bytes;
  char *before, *expected, *after;  // host images
  char *device;
  allsum_args args;
} collective;

// Uploads the image, after the stream's earlier work.
collective *collective_new(allsum_comm *comm, CUstream stream, collective_spec spec);
void collective_free(collective *c);

// Makes and uploads other data at the same addresses.
void collective_reseed(collective *c, uint64_t seed, CUstream stream);

allsum_status collective_call(const collective *c, CUstream stream);

// Both download the image into `after`, and fail the test unless it is as it should be: the result
// on a healthy communicator, or every bit of the output set and nothing else touched.
void collective_check(collective *c, CUstream stream);
void collective_check_poisoned(collective *c, CUstream stream);

// Makes, calls, checks and frees one, with new data.
void check_collective(job_rank *self, allsum_comm *comm, collective_spec spec);

// Valid until this thread's next call.
const char *collective_describe(const collective_spec *spec);

// ---- Choosing specs -----------------------------------------------------------------------------

// The automatic choice, then every algorithm with every transfer.
enum { COLLECTIVE_METHODS = 7 };
collective_spec collective_with_method(collective_spec spec, int method);

// A number below `limit`.
uint32_t random_below(uint64_t *random, size_t limit);

// These advance `random` alike on all ranks. Each rank gets other options, but in a third of the
// draws all ranks are aligned and dense, which is the fast path.
collective_rank_options collective_draw_rank_options(uint64_t *random, int rank);
collective_spec collective_draw_spec(uint64_t *random, const job_rank *self, ref_kind kind,
                                     size_t most_hidden);

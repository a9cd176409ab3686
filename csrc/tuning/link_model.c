#include "csrc/tuning/link_model.h"

#include <math.h>

// tools/fit_link_model.py fits these to published timings of H100s on NVLink; see docs/tuning.md.
static const double START_US = 1.91;
static const double HOP_US = 0.58;
static const double PEER_US = 0.123;
static const double LINK_BYTES_PER_US = 292e3;  // out of one GPU

// An estimate: the timings that were fitted include no staging.
static const double MEMORY_BYTES_PER_US = 2500e3;

// A push is one hop. A pull is a flag and a round trip, and a last flag frees a zero-copy input.
static int count_hops(int shots, bool push, bool zero_copy) {
  return push ? shots : 3 * shots + (zero_copy && shots == 1);
}

double allsum_predict_us(allsum_method method, int ranks, double bytes, bool zero_copy,
                         allsum_regions regions) {
  int shots = method.algorithm == ALLSUM_TWO_SHOT ? 2 : 1;
  bool push = method.transfer == ALLSUM_PUSH;
  if (push && bytes * ranks > regions.push_bytes) return INFINITY;
  bool staged = !push && !zero_copy;
  double launch_us =
      START_US + count_hops(shots, push, zero_copy) * HOP_US + shots * (ranks - 1) * PEER_US;
  uint64_t launches = staged ? 1 + (uint64_t)((bytes - 1) / regions.staging_bytes) : 1;
  double link_bytes = (ranks - 1) * (shots == 2 ? 2 * bytes / ranks : bytes);
  return (double)launches * launch_us + link_bytes / LINK_BYTES_PER_US +
         (staged ? 2 * bytes / MEMORY_BYTES_PER_US : 0);
}

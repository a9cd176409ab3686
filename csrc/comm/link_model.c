#include "csrc/comm/link_model.h"

// H100s on NVLink; docs/tuning.md shows the fit to published timings.
static const double START_US = 1.2;
static const double HOP_US = 1.5;
static const double LINK_BYTES_PER_US = 315e3;  // out of one GPU
static const double MEMORY_BYTES_PER_US = 2500e3;

double allsum_predict_us(allsum_method method, int ranks, double bytes, bool zero_copy,
                         allsum_regions regions) {
  bool two_shot = method.algorithm == ALLSUM_TWO_SHOT;
  bool push = method.transfer == ALLSUM_PUSH;
  double link_bytes = (ranks - 1) * (two_shot ? 2 * bytes / ranks : bytes);
  // A push is one hop. A pull is a flag and then a round trip.
  double hops = (two_shot ? 2 : 1) * (push ? 1 : 3);
  double staged_bytes = push || zero_copy ? 0 : 2 * bytes;
  double chunk_bytes = push ? (double)regions.push_bytes / ranks : regions.staging_bytes;
  double launches = bytes > chunk_bytes ? bytes / chunk_bytes : 1;
  return launches * (START_US + hops * HOP_US) + link_bytes / LINK_BYTES_PER_US +
         staged_bytes / MEMORY_BYTES_PER_US;
}

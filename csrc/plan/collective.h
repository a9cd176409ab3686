// The collectives, and the properties in which they differ.
#pragma once

#include <stdbool.h>

typedef enum {
  ALLSUM_ALL_REDUCE,
  ALLSUM_ALL_GATHER,
  ALLSUM_REDUCE_SCATTER,
  ALLSUM_BROADCAST,
  ALLSUM_REDUCE,
  ALLSUM_ALL_TO_ALL,
  ALLSUM_GATHER,
  ALLSUM_SCATTER,
  ALLSUM_BARRIER,
  ALLSUM_REDUCE_SCATTER_NORM,
  ALLSUM_ALL_GATHER_ROWS,
  ALLSUM_COLLECTIVES,
} allsum_collective;

typedef enum {
  ALLSUM_NO_ROWS,
  ALLSUM_TOKENS,  // `tokens` rows
  ALLSUM_PARTS,   // that many for each rank
  ALLSUM_OWNED,   // this rank's share of them
} allsum_extent;

typedef struct {
  const char *name;
  allsum_extent input;
  allsum_extent output;
  bool reduces;
  bool only_root_sends;
  bool only_root_receives;
} allsum_collective_traits;

extern const allsum_collective_traits allsum_traits_of[ALLSUM_COLLECTIVES];

// The collectives and their reductions on the CPU, on dense tensors.
#pragma once

#include "support/reference/reference.h"

typedef enum {
  REF_ALL_REDUCE,
  REF_REDUCE_SCATTER,
  REF_REDUCE,
  REF_ALL_GATHER,
  REF_BROADCAST,
  REF_ALL_TO_ALL,
  REF_GATHER,
  REF_SCATTER,
  REF_ALL_GATHER_ROWS,
  REF_KINDS,
} ref_kind;

// What all ranks agree on.
typedef struct {
  ref_kind kind;
  allsum_dtype dtype;
  allsum_op op;
  int root;
  int size;
  size_t tokens;
  size_t hidden;
} ref_collective;

const char *ref_kind_name(ref_kind kind);  // the function's, without "allsum_"
bool ref_reduces(ref_kind kind);
bool ref_has_root(ref_kind kind);
bool ref_is_float(allsum_dtype dtype);

// Both are 0 for a tensor that the rank does not use.
size_t ref_input_rows(const ref_collective *call, int rank);
size_t ref_output_rows(const ref_collective *call, int rank);

// In place, the row of the larger tensor at which the smaller starts.
size_t ref_own_row(const ref_collective *call, int rank);

// The output of `rank`, from the inputs of all.
void ref_collect(const ref_collective *call, int rank, const void *const *inputs, void *output);

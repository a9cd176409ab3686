// One all-reduce on its way down: validate -> plan -> launch.
#ifndef ALLSUM_COMM_CALL_H
#define ALLSUM_COMM_CALL_H

#include "csrc/comm/comm.h"

// A caller's tensor, in bytes.
typedef struct {
  const char *name;
  char *data;  // NULL if absent
  size_t rows;
  size_t row_bytes;
  size_t stride;
} allsum_view;

typedef enum {
  ALLSUM_OUTPUT,
  ALLSUM_RESIDUAL_OUT,
  ALLSUM_INPUT,  // the first that is only read
  ALLSUM_RESIDUAL,
  ALLSUM_BIAS,  // the first vector
  ALLSUM_WEIGHT,
  ALLSUM_PRE_WEIGHT,
  ALLSUM_OPERANDS,
} allsum_operand;

typedef struct {
  const allsum_args *args;
  const allsum_norm *norm;  // NULL for the plain all-reduce
  allsum_view views[ALLSUM_OPERANDS];
  allsum_request request;
  const allsum_peer_memory *input_buffer;  // under zero copy
  const allsum_peer_memory *output_buffer;
  uint64_t sharing_digest;  // of where in them the tensors lie
} allsum_call;

static inline bool allsum_is_dense(const allsum_view *view) {
  return view->rows == 1 || view->stride == view->row_bytes;
}

// Fills in the rest of a call that has `args` and `norm`. An empty one gets a request with no
// tokens.
allsum_status allsum_validate(const allsum_comm *comm, allsum_call *call);

// Enqueues a planned call, with the communicator's context current.
allsum_status allsum_launch(allsum_comm *comm, const allsum_call *call, const allsum_route *route,
                            CUstream stream);

// Has the copy engine stage `bytes` of the input, from dense byte `first` on. Under the norm, rows
// are padded with zeros to whole packets.
allsum_status allsum_stage_by_copy(const allsum_call *call, uint64_t first, uint64_t bytes,
                                   char *staging, CUstream stream);

#endif  // ALLSUM_COMM_CALL_H

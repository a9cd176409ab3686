// One call of a collective, through its steps: validate, plan, enqueue, launch.
#pragma once

#include "csrc/call/tensor_view.h"
#include "csrc/comm/comm.h"
#include "csrc/plan/signature.h"

// The caller's structs, completed with the defaults of any fields that they lack.
typedef struct {
  allsum_args args;
  allsum_moe moe;
  allsum_norm norm;
  allsum_quant quant;
} allsum_call_structs;

typedef struct {
  allsum_collective collective;
  const allsum_args *args;
  const allsum_norm *norm;  // NULL without a norm or MoE
  bool needs_norm;
  bool skips_norm;  // MoE alone: it runs the norm's kernel, with the norm skipped
  bool owns_rows;   // each rank has its allsum_owned_rows
  allsum_view views[ALLSUM_OPERANDS];
  allsum_request request;
  const allsum_peer_memory *input_buffer;  // under zero copy
  const allsum_peer_memory *output_buffer;
  uint64_t sharing_digest;      // of where in them the tensors lie
  allsum_call_structs structs;  // where `args` and `norm` point once the call is validated
} allsum_call;

static inline size_t allsum_element_bytes(allsum_dtype dtype) {
  return (size_t[]){0, 2, 2, 4, 4, 8, 1}[dtype];
}

static inline const allsum_quant *allsum_quant_of(const allsum_call *call) {
  return call->norm ? call->norm->quant : NULL;
}

// ---- Validation ---------------------------------------------------------------------------------

// Fills in the rest of a call that has the first four fields. An empty one gets no tokens.
allsum_status allsum_validate(const allsum_communicator *comm, allsum_call *call);

// Its steps. Options are checked even if the call is empty, and tensors only if it is not.
allsum_status allsum_check_quant(const allsum_quant *quant, size_t tokens, size_t hidden);
allsum_status allsum_check_moe(const allsum_moe *moe, size_t tokens);
allsum_status allsum_view_operands(const allsum_communicator *comm, allsum_call *call);
allsum_status allsum_view_quant(allsum_call *call, size_t rows);
allsum_status allsum_view_moe(allsum_call *call, allsum_shape tokens);

// ---- Enqueueing ---------------------------------------------------------------------------------

// Launches a planned call behind the communicator's earlier ones, with its context current.
allsum_status allsum_enqueue(allsum_communicator *comm, const allsum_call *call,
                             const allsum_launch_plan *plan, CUstream stream);

// Marks the place of a call that is not launched. If even that fails, so does the communicator.
allsum_status allsum_enqueue_skip(allsum_communicator *comm, CUstream stream);

// ---- Launching ----------------------------------------------------------------------------------

// A run of the dense bytes of the message, or of each part. It starts on a kernel row.
typedef struct {
  uint64_t first;
  uint32_t bytes;
  uint32_t row_bytes;
} allsum_chunk;

allsum_signature allsum_signature_of(const allsum_call *call, const allsum_launch_plan *plan,
                                     uint64_t number);

// Launches each chunk of a planned call.
allsum_status allsum_launch(allsum_communicator *comm, const allsum_call *call,
                            const allsum_launch_plan *plan, CUstream stream);

// Each fills in its share of a launch's arguments, after `ranks` and the rows. The first returns
// whether the tensors are whole, aligned packets, and the last the features that it needs.
bool allsum_fill_tensor_args(allsum_kernel_args *args, const allsum_call *call,
                             const allsum_launch_plan *plan, allsum_chunk chunk);
void allsum_fill_quant_args(allsum_kernel_args *args, const allsum_call *call);
void allsum_fill_moe_args(allsum_kernel_args *args, const allsum_call *call);
uint32_t allsum_fill_parts_args(allsum_kernel_args *args, const allsum_call *call,
                                const allsum_launch_plan *plan, allsum_chunk chunk);

// Has the copy engine stage a chunk of the input. Under the norm, rows are padded with zeros to
// whole packets.
allsum_status allsum_stage_by_copy(const allsum_call *call, allsum_chunk chunk, char *staging,
                                   CUstream stream);

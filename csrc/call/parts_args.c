// Turns a collective into the features and masks of csrc/kernels/exchange/parts.cuh.
#include "csrc/base/arithmetic.h"
#include "csrc/call/call.h"

static uint32_t choose_masks(allsum_kernel_args *args, const allsum_call *call, bool relays) {
  const allsum_collective_traits *traits = &allsum_traits_of[call->collective];
  allsum_parts_args *parts = &args->parts;
  uint32_t self = 1U << args->rank;
  uint32_t all = call->collective == ALLSUM_BARRIER ? 0 : args->peers | self;
  uint32_t sources = traits->only_root_sends ? 1U << call->args->root : all;
  uint32_t destinations = traits->only_root_receives ? 1U << call->args->root : all;
  if (relays) {
    parts->targets = sources & self ? all : 0;
    parts->terms = sources;
    parts->receivers = destinations & ~self;
    parts->senders = destinations & self ? all : 0;
    return ALLSUM_FEATURE_SCATTER | ALLSUM_FEATURE_RELAY;
  }
  parts->targets = sources & self ? destinations : 0;
  parts->terms = traits->reduces && (destinations & self) ? sources : 0;
  parts->senders = !(destinations & self) ? 0 : traits->reduces ? self : sources;
  return traits->input == ALLSUM_PARTS || traits->output == ALLSUM_OWNED ? ALLSUM_FEATURE_SCATTER
                                                                         : 0;
}

// Parts are laid end to end, and cut off where the tensor ends.
static void find_short_part(allsum_kernel_args *args, const allsum_launch_plan *plan,
                            allsum_chunk chunk) {
  allsum_parts_args *parts = &args->parts;
  uint64_t left = plan->total_bytes - chunk.first;  // from the chunk's start in part 0
  parts->short_part = args->ranks;
  while (parts->short_part && left < (parts->short_part - 1) * plan->bytes + chunk.bytes) {
    parts->short_part--;
  }
  if (parts->short_part == args->ranks || left <= parts->short_part * plan->bytes) return;
  parts->short_bytes = (uint32_t)(left - parts->short_part * plan->bytes);
  parts->short_wire_end = parts->short_bytes / chunk.row_bytes * args->wire_pitch +
                          CEIL_DIV(parts->short_bytes % chunk.row_bytes, ALLSUM_PACKET_BYTES);
}

uint32_t allsum_fill_parts_args(allsum_kernel_args *args, const allsum_call *call,
                                const allsum_launch_plan *plan, allsum_chunk chunk) {
  allsum_parts_args *parts = &args->parts;
  *parts = (allsum_parts_args){.op = call->args->op,
                               .rows = call->norm ? (uint32_t)(plan->bytes / chunk.row_bytes) : 0,
                               .bytes = plan->bytes};
  find_short_part(args, plan, chunk);
  uint32_t features = choose_masks(args, call, plan->method.algorithm == ALLSUM_TWO_SHOT);
  if ((features & ALLSUM_FEATURE_SCATTER) && !plan->zero_copy) {
    parts->staged_pitch = CEIL_DIV(args->wire_end, ALLSUM_SLICE_PACKETS) * ALLSUM_SLICE_BYTES;
    parts->result_offset = args->ranks * parts->staged_pitch;
  }
  bool has_other_op = allsum_traits_of[call->collective].reduces && call->args->op != ALLSUM_SUM;
  return features | (has_other_op ? ALLSUM_FEATURE_OTHER_OP : 0);
}

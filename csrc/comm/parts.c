// Spells a collective as the steps and masks of csrc/kernels/parts.cuh.
#include "csrc/comm/call.h"

static uint32_t choose_masks(allsum_kernel_args *args, const allsum_call *call, bool relays) {
  const allsum_traits *traits = &allsum_traits_of[call->collective];
  allsum_parts_args *parts = &args->parts;
  uint32_t self = 1U << args->rank;
  uint32_t all = call->collective == ALLSUM_BARRIER ? 0 : args->peers | self;
  uint32_t sources = traits->only_root_sends ? 1U << call->args->root : all;
  uint32_t sinks = traits->only_root_receives ? 1U << call->args->root : all;
  if (relays) {
    parts->targets = sources & self ? all : 0;
    parts->terms = sources;
    parts->receivers = sinks & ~self;
    parts->senders = sinks & self ? all : 0;
    return ALLSUM_DO_SCATTER | ALLSUM_DO_RELAY;
  }
  parts->targets = sources & self ? sinks : 0;
  parts->terms = traits->reduces && (sinks & self) ? sources : 0;
  parts->senders = !(sinks & self) ? 0 : traits->reduces ? self : sources;
  return traits->input == ALLSUM_PARTS || traits->output == ALLSUM_OWNED ? ALLSUM_DO_SCATTER : 0;
}

// Parts are laid end to end, and cut off where the tensor ends.
static void find_short_part(allsum_kernel_args *args, const allsum_route *route,
                            allsum_chunk chunk) {
  allsum_parts_args *parts = &args->parts;
  uint64_t left = route->total_bytes - chunk.first;  // from the chunk's start in part 0
  parts->short_part = args->ranks;
  while (parts->short_part && left < (parts->short_part - 1) * route->bytes + chunk.bytes) {
    parts->short_part--;
  }
  if (parts->short_part == args->ranks || left <= parts->short_part * route->bytes) return;
  parts->short_bytes = (uint32_t)(left - parts->short_part * route->bytes);
  parts->short_wire_end =
      parts->short_bytes / chunk.row_bytes * args->wire_pitch +
      (uint32_t)allsum_ceil_div(parts->short_bytes % chunk.row_bytes, ALLSUM_PACKET_BYTES);
}

uint32_t allsum_describe_parts(allsum_kernel_args *args, const allsum_call *call,
                               const allsum_route *route, allsum_chunk chunk) {
  allsum_parts_args *parts = &args->parts;
  *parts = (allsum_parts_args){.op = call->args->op,
                               .rows = call->norm ? (uint32_t)(route->bytes / chunk.row_bytes) : 0,
                               .bytes = route->bytes};
  find_short_part(args, route, chunk);
  uint32_t steps = choose_masks(args, call, route->method.algorithm == ALLSUM_TWO_SHOT);
  if ((steps & ALLSUM_DO_SCATTER) && !route->zero_copy) {
    parts->staged_pitch =
        (uint32_t)allsum_ceil_div(args->wire_end, ALLSUM_SLICE_PACKETS) * ALLSUM_SLICE_BYTES;
    parts->result_offset = args->ranks * parts->staged_pitch;
  }
  bool has_other_op = allsum_traits_of[call->collective].reduces && call->args->op != ALLSUM_SUM;
  return steps | (has_other_op ? ALLSUM_DO_OTHER_OP : 0);
}

// Refuses bad options before anything is launched, and turns a call into a request for the planner.
#include <math.h>

#include "csrc/base/arithmetic.h"
#include "csrc/base/public_structs.h"
#include "csrc/call/call.h"

enum {
  CALL_FLAGS = ALLSUM_PDL | ALLSUM_PDL_EARLY_TRIGGER | ALLSUM_ZERO_COPY | ALLSUM_ZERO_COPY_OUTPUT,
  NORM_FLAGS = ALLSUM_NORM_PRE | ALLSUM_NORM_FP32_WEIGHTS | ALLSUM_NORM_SHARDED,
};

// Points `given` at `own`, a copy with every field.
#define COMPLETE(given, own, name, INIT)          \
  do {                                            \
    ALLSUM_TRY(ALLSUM_CHECK_STRUCT(given, name)); \
    (own) = (__typeof__(own))INIT;                \
    allsum_copy_struct(&(own), given);            \
    (given) = &(own);                             \
  } while (0)

static allsum_status complete_structs(allsum_call *call) {
  allsum_call_structs *own = &call->structs;
  COMPLETE(call->args, own->args, "args", ALLSUM_ARGS_INIT);
  if (own->args.moe) COMPLETE(own->args.moe, own->moe, "moe", ALLSUM_MOE_INIT);
  if (!call->norm && !call->needs_norm) return ALLSUM_OK;
  COMPLETE(call->norm, own->norm, "norm", ALLSUM_NORM_INIT);
  if (own->norm.quant) COMPLETE(own->norm.quant, own->quant, "quant", ALLSUM_QUANT_INIT);
  return ALLSUM_OK;
}

static allsum_status check_enum(const char *name, int value, int first, int last) {
  if (value >= first && value <= last) return ALLSUM_OK;
  return ALLSUM_REFUSE("%s is %d, which is no allsum_%s", name, value, name);
}

static allsum_status check_options(const allsum_args *args) {
  ALLSUM_TRY(check_enum("dtype", (int)args->dtype, ALLSUM_FLOAT16, ALLSUM_BYTE));
  ALLSUM_TRY(check_enum("algorithm", (int)args->algorithm, 0, ALLSUM_TWO_SHOT));
  ALLSUM_TRY(check_enum("transfer", (int)args->transfer, 0, ALLSUM_COPY_ENGINE));
  ALLSUM_TRY(check_enum("op", (int)args->op, 0, ALLSUM_AVG));
  ALLSUM_TRY(check_enum("compression", (int)args->compression, 0, ALLSUM_COMPRESS_BF16));
  if (args->flags & ~(unsigned)CALL_FLAGS) {
    return ALLSUM_REFUSE("flags has the unknown bits %#x", args->flags & ~(unsigned)CALL_FLAGS);
  }
  if ((args->flags & ALLSUM_ZERO_COPY_OUTPUT) && !(args->flags & ALLSUM_ZERO_COPY)) {
    return ALLSUM_REFUSE("flags has ALLSUM_ZERO_COPY_OUTPUT without ALLSUM_ZERO_COPY");
  }
  return ALLSUM_OK;
}

static allsum_status check_norm(const allsum_norm *norm, const allsum_args *args) {
  if (norm->flags & ~(unsigned)NORM_FLAGS) {
    return ALLSUM_REFUSE("norm->flags has the unknown bits %#x",
                         norm->flags & ~(unsigned)NORM_FLAGS);
  }
  if (args->hidden < 1 || args->hidden > ALLSUM_MAX_NORM_HIDDEN) {
    return ALLSUM_REFUSE("hidden is %zu, outside a fusion's 1 to %d", args->hidden,
                         ALLSUM_MAX_NORM_HIDDEN);
  }
  if (!isfinite(norm->eps) || norm->eps < 0) {
    return ALLSUM_REFUSE("eps is %g; it must be finite and not negative", (double)norm->eps);
  }
  if (!isfinite(norm->weight_offset)) {
    return ALLSUM_REFUSE("weight_offset is %g; it must be finite", (double)norm->weight_offset);
  }
  if (norm->pre_weight && !(norm->flags & ALLSUM_NORM_PRE)) {
    return ALLSUM_REFUSE("pre_weight is set, but norm->flags lacks ALLSUM_NORM_PRE");
  }
  return norm->quant ? allsum_check_quant(norm->quant, args->tokens, args->hidden) : ALLSUM_OK;
}

static bool sums_floats(const allsum_args *args) {
  return args->op == ALLSUM_SUM && args->dtype <= ALLSUM_FLOAT32;
}

// Such a call runs one of the four all-reduce kernels. All others run the kernels for parts.
static bool is_whole_sum(const allsum_call *call) {
  return call->collective == ALLSUM_ALL_REDUCE && sums_floats(call->args) && !call->owns_rows;
}

static allsum_status check_collective(const allsum_communicator *comm, const allsum_call *call) {
  const allsum_collective_traits *traits = &allsum_traits_of[call->collective];
  const allsum_args *args = call->args;
  bool has_root = traits->only_root_sends || traits->only_root_receives;
  if (has_root && (args->root < 0 || args->root >= comm->params.ranks)) {
    return ALLSUM_REFUSE("root is %d, outside 0 to %d", args->root, comm->params.ranks - 1);
  }
  if (traits->reduces && args->dtype == ALLSUM_BYTE) {
    return ALLSUM_REFUSE("dtype is ALLSUM_BYTE, which %s cannot reduce", traits->name);
  }
  if (comm->nodes.count > 1 && (!is_whole_sum(call) || args->compression)) {
    return ALLSUM_REFUSE(
        "a communicator that has joined other nodes takes only all-reduces that sum floats, with "
        "no sharding or compression");
  }
  return ALLSUM_OK;
}

static allsum_status check_combination(const allsum_call *call) {
  const allsum_args *args = call->args;
  const char *name = allsum_traits_of[call->collective].name;
  bool may_fuse =
      call->collective == ALLSUM_ALL_REDUCE || call->collective == ALLSUM_REDUCE_SCATTER_NORM;
  if (args->moe && !may_fuse) return ALLSUM_REFUSE("moe is set, but %s takes none", name);
  if (call->norm && !sums_floats(args)) {
    return ALLSUM_REFUSE(
        "a norm or moe needs op ALLSUM_SUM and a float dtype, not op %d and dtype %d",
        (int)args->op, (int)args->dtype);
  }
  if ((args->flags & ALLSUM_ZERO_COPY) && (!may_fuse || args->moe)) {
    return ALLSUM_REFUSE("flags has ALLSUM_ZERO_COPY, but %s takes no zero copy",
                         args->moe ? "moe" : name);
  }
  if (args->compression && !is_whole_sum(call)) {
    return ALLSUM_REFUSE(
        "compression needs an all-reduce with op ALLSUM_SUM, a float dtype and no "
        "ALLSUM_NORM_SHARDED");
  }
  if (args->compression == ALLSUM_COMPRESS_BF16 && args->dtype != ALLSUM_FLOAT32) {
    return ALLSUM_REFUSE("compression is ALLSUM_COMPRESS_BF16, which needs dtype ALLSUM_FLOAT32");
  }
  return ALLSUM_OK;
}

static void make_request(const allsum_communicator *comm, allsum_call *call) {
  const allsum_collective_traits *traits = &allsum_traits_of[call->collective];
  const allsum_args *args = call->args;
  allsum_request *request = &call->request;
  uint64_t ranks = (uint64_t)comm->params.ranks;
  uint64_t row_bytes = args->hidden * allsum_element_bytes(args->dtype);
  bool has_parts = traits->input == ALLSUM_PARTS || traits->output == ALLSUM_PARTS;
  uint64_t rows = has_parts ? args->tokens * ranks : args->tokens;
  request->method = (allsum_method){args->algorithm, args->transfer};
  request->norm = call->norm != NULL;
  request->tokens = call->norm ? rows : 1;
  request->token_bytes = call->norm ? row_bytes : rows * row_bytes;
  request->by_parts = !is_whole_sum(call);
  if (has_parts || call->owns_rows) {
    request->part_bytes = CEIL_DIV(rows, ranks) * row_bytes;
    bool relays = call->collective == ALLSUM_ALL_REDUCE;
    request->method.algorithm = relays ? ALLSUM_TWO_SHOT : ALLSUM_ONE_SHOT;
  }
  request->spans_nodes = comm->nodes.count > 1;
  if (request->spans_nodes) request->method.algorithm = ALLSUM_TWO_SHOT;
  bool needs_staging = args->compression || request->spans_nodes;
  bool lacks_copy_engine = request->by_parts || args->moe;
  if (needs_staging || (lacks_copy_engine && args->transfer == ALLSUM_COPY_ENGINE)) {
    request->method.transfer = ALLSUM_PULL;
  }
  request->lacks_copy_engine = lacks_copy_engine;
  if (needs_staging || (request->by_parts && !call->norm)) {
    request->shared_input = request->in_place = false;
  }
}

allsum_status allsum_validate(const allsum_communicator *comm, allsum_call *call) {
  static const allsum_norm no_norm = ALLSUM_NORM_INIT;
  ALLSUM_TRY(complete_structs(call));
  const allsum_args *args = call->args;
  const allsum_collective_traits *traits = &allsum_traits_of[call->collective];
  ALLSUM_TRY(check_options(args));
  if (args->moe) ALLSUM_TRY(allsum_check_moe(args->moe, args->tokens));
  call->skips_norm = args->moe && !call->norm;
  if (call->skips_norm) call->norm = &no_norm;
  if (call->norm) ALLSUM_TRY(check_norm(call->norm, args));
  call->owns_rows = traits->input == ALLSUM_OWNED || traits->output == ALLSUM_OWNED ||
                    (call->norm && (call->norm->flags & ALLSUM_NORM_SHARDED));
  ALLSUM_TRY(check_collective(comm, call));
  ALLSUM_TRY(check_combination(call));
  if (args->tokens == 0 || args->hidden == 0) return ALLSUM_OK;
  ALLSUM_TRY(allsum_view_operands(comm, call));
  make_request(comm, call);
  return ALLSUM_OK;
}

// A mixture of experts as the input: what is refused, and how the kernel finds the experts.
#include <math.h>

#include "csrc/base/error.h"
#include "csrc/call/call.h"

enum { MAX_TOP_K = 1 << 16 };

allsum_status allsum_check_moe(const allsum_moe *moe, size_t tokens) {
  if (moe->flags & ~(unsigned)ALLSUM_MOE_FP32_WEIGHTS) {
    return ALLSUM_REFUSE("moe->flags has the unknown bits %#x",
                         moe->flags & ~(unsigned)ALLSUM_MOE_FP32_WEIGHTS);
  }
  if (!isfinite(moe->routed_scale)) {
    return ALLSUM_REFUSE("moe->routed_scale is %g; it must be finite", (double)moe->routed_scale);
  }
  if (moe->top_k < 1 || moe->top_k > MAX_TOP_K) {
    return ALLSUM_REFUSE("moe->top_k is %zu, outside 1 to %d", moe->top_k, MAX_TOP_K);
  }
  if (tokens > INT32_MAX / moe->top_k) {
    return ALLSUM_REFUSE("tokens, %zu, times moe->top_k, %zu, is beyond 2^31 - 1", tokens,
                         moe->top_k);
  }
  if (!moe->indices || moe->rows <= INT32_MAX) return ALLSUM_OK;
  return ALLSUM_REFUSE("moe->rows is %zu, beyond 2^31 - 1", moe->rows);
}

// With no rows, as when no token chose this rank's experts, the input may be NULL.
allsum_status allsum_view_moe(allsum_call *call, allsum_shape tokens) {
  const allsum_args *args = call->args;
  const allsum_moe *moe = args->moe;
  allsum_view *views = call->views;
  allsum_shape slots = {1, args->tokens * moe->top_k, sizeof(int32_t), 0};
  allsum_shape experts = {moe->indices ? moe->rows : slots.columns, args->hidden, tokens.element,
                          0};
  ALLSUM_TRY(allsum_require_view(views, ALLSUM_EXPERTS, args->input, experts, args->input_stride));
  ALLSUM_TRY(allsum_view_of(views, ALLSUM_SHARED_EXPERT, moe->shared, tokens, moe->shared_stride));
  ALLSUM_TRY(allsum_view_of(views, ALLSUM_INDICES, moe->indices, slots, 0));
  slots.element = moe->flags & ALLSUM_MOE_FP32_WEIGHTS ? sizeof(float) : tokens.element;
  return allsum_view_of(views, ALLSUM_EXPERT_WEIGHTS, moe->weights, slots, 0);
}

void allsum_fill_moe_args(allsum_kernel_args *args, const allsum_call *call) {
  const allsum_moe *moe = call->args->moe;
  args->moe = (allsum_moe_args){.indices = (const uint32_t *)moe->indices,
                                .weights = moe->weights,
                                .token_step = moe->indices ? (uint32_t)moe->top_k : 1,
                                .expert_step = moe->indices ? 1 : (uint32_t)call->args->tokens,
                                .top_k = (uint32_t)moe->top_k,
                                .rows = (uint32_t)call->views[ALLSUM_EXPERTS].rows,
                                .has_fp32_weights = moe->flags & ALLSUM_MOE_FP32_WEIGHTS,
                                .routed_scale = moe->routed_scale};
}

#include "support/reference/moe.h"

#include <math.h>

static float weighted_total(allsum_dtype dtype, size_t tokens, size_t hidden, const void *experts,
                            const allsum_moe *moe, size_t token, size_t column) {
  allsum_dtype weight_dtype = moe->flags & ALLSUM_MOE_FP32_WEIGHTS ? ALLSUM_FLOAT32 : dtype;
  float total = 0;
  for (size_t k = 0; k < moe->top_k; k++) {
    size_t slot = moe->indices ? token * moe->top_k + k : k * tokens + token;
    if (moe->indices && moe->indices[slot] == -1) continue;
    size_t row = moe->indices ? (size_t)moe->indices[slot] : slot;
    float weight = moe->weights ? ref_get(weight_dtype, moe->weights, slot) : 1.0F;
    total = fmaf(weight, ref_get(dtype, experts, row * hidden + column), total);
  }
  return total;
}

void ref_combine_experts(allsum_dtype dtype, size_t tokens, size_t hidden, const void *experts,
                         const allsum_moe *moe, void *x) {
  for (size_t token = 0; token < tokens; token++) {
    for (size_t column = 0; column < hidden; column++) {
      size_t i = token * hidden + column;
      float total = weighted_total(dtype, tokens, hidden, experts, moe, token, column);
      float shared = moe->shared ? ref_get(dtype, moe->shared, i) : -0.0F;  // adding -0 is exact
      ref_set(dtype, x, i, fmaf(moe->routed_scale, total, shared));
    }
  }
}

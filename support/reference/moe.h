// The combine of a mixture of experts on the CPU.
#pragma once

#include "support/reference/reference.h"

// Writes one rank's contribution, `tokens` rows, to `x`. The pointers of `moe` are host pointers
// here, all rows are dense, and its indices must be valid.
void ref_combine_experts(allsum_dtype dtype, size_t tokens, size_t hidden, const void *experts,
                         const allsum_moe *moe, void *x);

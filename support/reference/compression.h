// Q, the round trip through a compressed format, on the CPU. docs/fusions.md defines it.
#pragma once

#include "support/reference/reference.h"

// Replaces dense `values` by Q(values). Blocks are counted from the start of each of the `rows`.
void ref_round_trip(allsum_compression compression, allsum_dtype dtype, size_t rows, size_t columns,
                    void *values);

// allsum's all-reduce with the norm, and the rest of a fusion in a kernel of its own.
#pragma once

#include "bench/contender.h"

extern const bench_contender bench_allsum_unfused;

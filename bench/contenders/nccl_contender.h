// NCCL as a contender, on plain buffers and on symmetric windows.
#pragma once

#include "bench/contender.h"

extern const bench_contender bench_nccl;
extern const bench_contender bench_nccl_symmetric;

// The two share a communicator, which is slow to make. This frees it, if there is one.
void bench_nccl_unload(void);

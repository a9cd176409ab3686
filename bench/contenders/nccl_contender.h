// NCCL as a contender, on plain buffers and on symmetric windows.
#ifndef ALLSUM_BENCH_CONTENDERS_NCCL_CONTENDER_H
#define ALLSUM_BENCH_CONTENDERS_NCCL_CONTENDER_H

#include "bench/contender.h"

extern const bench_contender bench_nccl;
extern const bench_contender bench_nccl_symmetric;

// The two share a communicator, which is slow to make. This frees it, if there is one.
void bench_nccl_unload(void);

#endif  // ALLSUM_BENCH_CONTENDERS_NCCL_CONTENDER_H

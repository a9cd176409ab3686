// The scheduler of one process's kernel threads, as its engine drives it.
#ifndef ALLSUM_SIM_GPU_WARPS_H
#define ALLSUM_SIM_GPU_WARPS_H

#include <stdbool.h>
#include <stdint.h>

void sim_warps_init(void);

// Wakes the threads whose time or news has come, and runs a random number of warps.
void sim_run_warps(void);

bool sim_warps_are_ready(void);

// When a napping warp goes on, and when polling threads next make their slow checks; or SIM_NEVER.
uint64_t sim_nap_end(void);
uint64_t sim_next_slow_check(void);

#endif  // ALLSUM_SIM_GPU_WARPS_H

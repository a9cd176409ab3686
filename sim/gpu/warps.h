// The scheduler of one process's kernel threads, which sim_step_gpus drives.
#pragma once

#include <stdbool.h>
#include <stdint.h>

void sim_warps_init(void);

// Wakes the threads that are due or whose polled memory has changed, and runs some warps.
void sim_run_warps(void);

bool sim_warps_are_ready(void);

// When the delayed warp goes on, and when polling threads next check for a timeout; or SIM_NEVER.
uint64_t sim_warp_delay_end(void);
uint64_t sim_next_slow_check(void);

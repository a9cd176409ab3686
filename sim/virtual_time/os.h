#ifndef ALLSUM_SIM_VIRTUAL_TIME_OS_H
#define ALLSUM_SIM_VIRTUAL_TIME_OS_H

#include "sim/virtual_time/scheduler.h"

// Runs `main` on a new thread, as `task`.
void sim_start_task(sim_task *task, void *(*main)(void *));

#endif  // ALLSUM_SIM_VIRTUAL_TIME_OS_H

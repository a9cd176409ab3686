#ifndef ALLSUM_SIM_VIRTUAL_TIME_OS_H
#define ALLSUM_SIM_VIRTUAL_TIME_OS_H

#include "sim/virtual_time/baton.h"

// Runs `main` on a new thread, as `actor`.
void sim_start_actor(sim_actor *actor, void *(*main)(void *));

#endif  // ALLSUM_SIM_VIRTUAL_TIME_OS_H

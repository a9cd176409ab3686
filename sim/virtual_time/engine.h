#ifndef ALLSUM_SIM_VIRTUAL_TIME_ENGINE_H
#define ALLSUM_SIM_VIRTUAL_TIME_ENGINE_H

// The thread that does a process's GPU work, a turn at a time. It never returns.
void *sim_run_engine(void *unused);

#endif  // ALLSUM_SIM_VIRTUAL_TIME_ENGINE_H

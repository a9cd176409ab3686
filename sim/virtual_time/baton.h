// The scheduler of host threads. An actor is a real thread of a real process, which runs only while
// it holds the baton. The baton goes to whoever is due first on the virtual clock, so a run depends
// on its seed alone. Each process has one more actor than threads: its engine, which is its GPUs.
#ifndef ALLSUM_SIM_VIRTUAL_TIME_BATON_H
#define ALLSUM_SIM_VIRTUAL_TIME_BATON_H

#include "sim/scheduler.h"

typedef struct sim_actor sim_actor;

void sim_baton_begin(void);
void sim_baton_end(void);

sim_actor *sim_add_thread(int process);
sim_actor *sim_add_engine(int process);

// Makes the calling thread this actor, and waits for the baton.
void sim_become(sim_actor *actor);

// Removes the calling actor, and passes the baton on.
void sim_retire(void);

// Removes a dead process's actors. False if it did not hold the baton.
bool sim_remove_process(int process);

// For the process that started the run, which inherits the baton from each one that dies.
void sim_pass_baton(void);

// For an engine: like sim_sleep if `polling`, but sim_wake_engine cuts it short.
void sim_idle_until(uint64_t time, bool polling);

void sim_report_threads(void);

#endif  // ALLSUM_SIM_VIRTUAL_TIME_BATON_H

// The scheduler of host threads. An actor is a real thread of a real process, which runs only while
// it holds the baton. The baton goes to whoever is due first on the virtual clock, so a run depends
// on its seed alone. Each process has one more actor than threads: its engine, which is its GPUs.
#ifndef ALLSUM_SIM_BATON_H
#define ALLSUM_SIM_BATON_H

#include "tests/sim/world.h"

typedef struct sim_actor sim_actor;
typedef bool (*sim_condition)(const void *arg);

// ---- Lifetime -----------------------------------------------------------------------------------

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

bool sim_is_actor(void);

// ---- Waiting ------------------------------------------------------------------------------------

// Takes exactly this long.
void sim_spend(uint64_t nanoseconds);

// Takes longer the longer nothing has happened, so that polling for minutes costs few polls.
void sim_sleep(uint64_t nanoseconds);

// For an engine: like sim_sleep if `polling`, but sim_wake_engine cuts it short.
void sim_idle_until(uint64_t time, bool polling);
void sim_wake_engine(int process);

// Conditions are tested whenever a thread of the same process calls sim_notify.
void sim_wait_until(sim_condition holds, const void *arg, const char *call);
void sim_notify(void);

void sim_report_threads(void);

#endif  // ALLSUM_SIM_BATON_H

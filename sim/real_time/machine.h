// A simulated machine that unrelated processes share: those whose ALLSUM_SIM_MACHINE names the same
// file, which starts out empty. It holds all the memory of sim_map_shared.
#pragma once

#include <stdbool.h>

// Gives this process its sim_process, unless it or a process that it was forked from has one.
void sim_join_machine(void);

// False in a child that was forked after that.
bool sim_has_joined(void);

// Keeps the threads of all processes out of each other's way.
void sim_lock_machine(void);
void sim_unlock_machine(void);

// With the lock held, gives back what dead processes held.
void sim_reap_processes(void);

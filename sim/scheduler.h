// What the driver and the GPUs need from a scheduler, which lets one thread at a time into the
// simulator and keeps its clock. virtual_time/ and real_time/ each have one.
#pragma once

#include "sim/world.h"

typedef bool (*sim_condition)(const void *arg);

// Whether the calling thread belongs to a simulated process.
bool sim_is_simulated_thread(void);

// Around each driver call. The functions below are for use between the two.
void sim_begin_call(void);
void sim_end_call(void);

// Lets other threads run for this long.
void sim_yield_for(uint64_t nanoseconds);

// Takes longer the longer nothing has happened, so that polling for minutes costs few polls.
void sim_sleep(uint64_t nanoseconds);

// Says that the process's GPUs may have work.
void sim_wake_gpu_worker(int process);

// Conditions are tested whenever a thread of the same process calls sim_notify.
void sim_wait_until(sim_condition holds, const void *arg, const char *call);
void sim_notify(void);

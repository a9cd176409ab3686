// The scheduler in virtual time. A task is a real thread of a real process, but only one runs at a
// time: the one that is due first on the virtual clock. So a run depends on its seed alone. Each
// process has a task for each host thread, and one more that does its GPU work: the GPU worker.
#pragma once

#include "sim/scheduler.h"

typedef struct sim_task sim_task;

void sim_scheduler_begin(void);
void sim_scheduler_end(void);

sim_task *sim_add_thread(int process);
sim_task *sim_add_gpu_worker(int process);

// Makes the calling thread this task, and waits until it is scheduled.
void sim_enter_task(sim_task *task);

// Removes the calling task, and switches to the next.
void sim_exit_task(void);

// Removes a dead process's tasks. False if the running task was not one of them.
bool sim_remove_process(int process);

// Lets the next task run. The process that started the run calls it whenever another has died.
void sim_switch_task(void);

// For a GPU worker: like sim_sleep if `polling`, but sim_wake_gpu_worker cuts it short.
void sim_idle_until(uint64_t time, bool polling);

void sim_report_threads(void);

// os.c. Runs `main` on a new thread, as `task`.
void sim_start_task(sim_task *task, void *(*main)(void *));

// gpu_worker.c. The GPU worker's `main`, which never returns.
void *sim_run_gpu_worker(void *unused);

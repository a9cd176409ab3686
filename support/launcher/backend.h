// What differs between real processes on a GPU (processes.c) and the CPU simulator.
#pragma once

#include <stdbool.h>

#define JOB_KILLED (-1)

bool job_is_simulated(void);

// Runs `main` in `count` fresh processes, and stores what each returned or passed to job_exit. One
// that died, or was still running after `deadline_s`, gets JOB_KILLED. The caller makes no CUDA
// call before or after. The processes share only memory that is already mapped MAP_SHARED.
void job_run_processes(int count, int (*main)(int index, void *arg), void *arg, int deadline_s,
                       int *results);

// Ends the calling process with no clean-up; with JOB_KILLED, as SIGKILL does.
_Noreturn void job_exit(int result);

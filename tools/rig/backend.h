// What differs between real processes on a GPU (processes.c) and the CPU simulator.
#ifndef ALLSUM_RIG_BACKEND_H
#define ALLSUM_RIG_BACKEND_H

#include <stdbool.h>

#define RIG_KILLED (-1)

bool rig_is_simulated(void);

// Runs `main` in `count` fresh processes, and stores what each returned or passed to rig_exit. One
// that died, or was still running after `deadline_s`, gets RIG_KILLED. The caller makes no CUDA
// call before or after. The processes share nothing but memory that was mapped MAP_SHARED
// beforehand.
void rig_run_processes(int count, int (*main)(int index, void *arg), void *arg, int deadline_s,
                       int *results);

// Ends the calling process with no clean-up; with RIG_KILLED, as SIGKILL does.
_Noreturn void rig_exit(int result);

#endif  // ALLSUM_RIG_BACKEND_H

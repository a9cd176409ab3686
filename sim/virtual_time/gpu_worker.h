#ifndef ALLSUM_SIM_VIRTUAL_TIME_GPU_WORKER_H
#define ALLSUM_SIM_VIRTUAL_TIME_GPU_WORKER_H

// The thread that does a process's GPU work, a step at a time. It never returns.
void *sim_run_gpu_worker(void *unused);

#endif  // ALLSUM_SIM_VIRTUAL_TIME_GPU_WORKER_H

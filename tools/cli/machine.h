// The GPUs of this machine. Each call starts CUDA in a process of its own, never in the caller's.
#pragma once

// How many GPUs there are. With none, says why and ends the process.
int machine_require_gpus(void);

// One rank for each GPU, and at least two.
int machine_default_ranks(int gpus);

// Prints the driver, the GPUs and their links, or ends the process.
void machine_print(void);

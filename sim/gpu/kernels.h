// The kernels that were compiled into this program.
#ifndef ALLSUM_SIM_GPU_KERNELS_H
#define ALLSUM_SIM_GPU_KERNELS_H

#include "sim/device.h"

// NULL if the image has no such kernel.
const sim_kernel *sim_find_kernel(const char *image, const char *name);

void sim_count_launch(const sim_kernel *kernel);

#endif  // ALLSUM_SIM_GPU_KERNELS_H

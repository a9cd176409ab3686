// The kernels that were compiled into this program.
#include <assert.h>
#include <string.h>

#include "sim/gpu/grid.h"

static sim_kernel kernels[SIM_MAX_KERNELS];
static int count;

bool sim_register_kernel(sim_kernel kernel) {
  assert(count < SIM_MAX_KERNELS);
  kernels[count++] = kernel;
  return true;
}

const sim_kernel *sim_find_kernel(const char *image, const char *name) {
  for (const sim_kernel *kernel = kernels; kernel < kernels + count; kernel++) {
    if (!strcmp(kernel->name, name) && !strcmp(kernel->image, image)) return kernel;
  }
  return NULL;
}

void sim_count_launch(const sim_kernel *kernel) { sim_launch_counts[kernel - kernels]++; }

int sim_kernel_count(void) { return count; }

sim_kernel_info sim_kernel_at(int index) {
  return (sim_kernel_info){kernels[index].name, sim_launch_counts[index]};
}

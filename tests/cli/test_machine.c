// Lets a shell test choose the simulated machine, by naming it in TEST_MACHINE.
#include <stdlib.h>
#include <string.h>

#include "sim/sim.h"

__attribute__((constructor)) static void choose_machine(void) {
  const char *name = getenv("TEST_MACHINE");
  if (!name) name = "";
  sim_machine machine = {.gpus = 3};
  if (strcmp(name, "no_driver") == 0) machine.driver_version = SIM_NONE;
  if (strcmp(name, "lost_writes") == 0) machine.lost_writes.to = 1;
  machine.no_peer_access = strcmp(name, "no_peer_access") == 0;
  machine.pcie = strcmp(name, "pcie") == 0;
  sim_use(&machine);
}

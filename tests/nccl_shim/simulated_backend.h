// The front end's seam on the simulator: the stand-in NCCL, and what the simulated driver lacks.
#ifndef ALLSUM_TESTS_NCCL_SHIM_SIMULATED_BACKEND_H
#define ALLSUM_TESTS_NCCL_SHIM_SIMULATED_BACKEND_H

typedef struct {
  // The simulator runs a graph's branches in turn, so the edges between them are only counted.
  int captured_waits;
  int external_nodes;
  int records_behind_call;  // which of the latest capture's calls its external record follows
} simulated_driver_state;

extern simulated_driver_state simulated_driver;

#endif  // ALLSUM_TESTS_NCCL_SHIM_SIMULATED_BACKEND_H

// Controls and inspects the CPU simulator. docs/simulator.md says what it models.
//
// A run is one call of job_run_processes.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
  SIM_MAX_GPUS = 16,
  SIM_HOST = SIM_MAX_GPUS,  // host memory, as the far end of a link
  SIM_NONE = -1,
  SIM_FAULT = 99,  // the result of every process that was alive when one broke a rule
};

// ---- Before a run -------------------------------------------------------------------------------

// A field left at zero takes the default that its comment ends with.
typedef struct {
  uint64_t seed;                 // ALLSUM_SIM_SEED overrides it; 1, 2, 3... for successive runs
  int gpus;                      // or SIM_NONE; SIM_MAX_GPUS
  int driver_version;            // or SIM_NONE; the toolkit's
  int compute_capability;        // 90
  int compiled_for;              // 80 for images that hold only sm_80 PTX; `compute_capability`
  int launch_queue;              // unfinished entries of a stream at which the host blocks; 1,024
  int sms;                       // 8
  int sms_of_gpu[SIM_MAX_GPUS];  // `sms`
  int resident_blocks;           // a limit per GPU that occupancy queries do not report; none
  bool no_peer_access;
  unsigned multicast_gpus;  // a bit for each that reports it
  bool pcie;                // links report no native atomics
  struct {
    int process;
    double seconds;  // its GPU work pauses this long, again and again
  } stall;
  struct {
    int from, to;  // two different GPUs
  } lost_writes;
} sim_machine;

// Describes the machine of all later runs. NULL restores the defaults.
void sim_use(const sim_machine *machine);

// ---- Inside a simulated process -----------------------------------------------------------------

// Makes this process's `nth` driver call from now fail, counted from 1. With a `name`, such as
// "cuMemAlloc", only calls of that name count. An `nth` of 0 cancels it.
void sim_fail_call(const char *name, int nth);

// The same, but the call succeeds after a sleep.
void sim_delay_call(const char *name, int nth, double seconds);

// How many driver calls this process has made.
int sim_driver_calls(void);

// What this process holds. Equal before and after means no leak.
typedef struct {
  int contexts;  // retains of primary contexts
  int allocations;
  int imports;  // open IPC handles
  int host_registrations;
  int streams;
  int events;
  int graphs;
  int user_objects;
  int libraries;
} sim_resources;

sim_resources sim_live_resources(void);

typedef struct {
  int kernels;
  int event_waits;
  int event_records;
  int plain_edges;
  int pdl_edges;
} sim_graph_counts;

struct CUgraphExec_st;
sim_graph_counts sim_count_graph(struct CUgraphExec_st *executable);

// ---- During or after a run ----------------------------------------------------------------------

typedef struct {
  uint64_t read;  // polls included
  uint64_t written;
} sim_traffic;

// The bytes that `gpu` has moved to and from the memory of `owner`, a GPU or SIM_HOST, since the
// run began or sim_reset_traffic was called.
sim_traffic sim_link_traffic(int gpu, int owner);
void sim_reset_traffic(void);

uint64_t sim_seed(void);

// What the simulator printed about the run's fault or deadlock, or "".
const char *sim_report(void);

// Every kernel in this program, with its launches over all runs.
typedef struct {
  const char *name;
  uint64_t launches;
} sim_kernel_info;

int sim_kernel_count(void);
sim_kernel_info sim_kernel_at(int index);

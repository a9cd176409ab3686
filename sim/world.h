// What the processes of a run share: the machine, the clock and the random number generator.
// Only one thread is ever in the simulator (scheduler.h), so none of its state has a lock.
#pragma once

#include <stddef.h>

#include "sim/sim.h"

#define SIM_MICROSECOND UINT64_C(1000)
#define SIM_MILLISECOND UINT64_C(1000000)
#define SIM_SECOND UINT64_C(1000000000)
#define SIM_NEVER UINT64_MAX

enum { SIM_MAX_PROCESSES = 16, SIM_MAX_KERNELS = 1024 };

typedef struct {
  int blocks, warps;
} sim_residents;

typedef struct {
  sim_machine machine;  // with its defaults filled in
  uint64_t random;
  uint64_t now;  // in nanoseconds, like every time here
  uint64_t deadline;
  uint64_t progress;     // counts the events that could end somebody's wait
  uint64_t progress_at;  // the time of the latest
  bool deadlocked;       // nothing can run, or the deadline has passed
  bool faulted;
  uint64_t polled_changes[SIM_MAX_PROCESSES];  // of memory that the process's kernels poll
  sim_residents residents[SIM_MAX_GPUS][SIM_MAX_PROCESSES];
  bool wants_room[SIM_MAX_PROCESSES];  // it has blocks that do not fit yet
  sim_traffic traffic[SIM_MAX_GPUS][SIM_HOST + 1];
  char report[16384];
} sim_world_state;

extern sim_world_state *sim_world;
extern uint64_t *sim_launch_counts;        // by kernel; outlives the runs
extern int sim_process;                    // the index of this process
extern sim_resources sim_resource_counts;  // of this process

void sim_world_begin(int deadline_s);

// Aborts with errno's text unless the system call succeeded.
void sim_require_os(bool succeeded, const char *action);

// Zeroed memory that all the processes share, at one address. Untouched pages cost nothing.
void *sim_map_shared(size_t bytes);

// Zeroed memory for free().
void *sim_new(size_t bytes);

// Uniform in [0, bound).
uint32_t sim_random(uint32_t bound);

static inline bool sim_one_in(uint32_t odds) { return sim_random(odds) == 0; }

static inline void sim_note_progress(void) {
  sim_world->progress++;
  sim_world->progress_at = sim_world->now;
}

// Prints a line, and adds it to sim_report.
__attribute__((format(printf, 1, 2))) void sim_log(const char *format, ...);

// Ends the run because this process broke a rule.
__attribute__((format(printf, 1, 2))) _Noreturn void sim_fault(const char *format, ...);

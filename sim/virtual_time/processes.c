// The launcher's back end. Simulated processes are real ones, so globals, descriptors, file locks,
// the environment and death need no model. They only run one at a time.
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sim/gpu/grid.h"
#include "sim/gpu/memory.h"
#include "sim/gpu/stale_loads.h"
#include "sim/sanitizers.h"
#include "sim/virtual_time/scheduler.h"
#include "support/launcher/backend.h"

bool job_is_simulated(void) { return true; }

void job_exit(int result) {
  (void)fflush(NULL);
  if (result == JOB_KILLED) (void)raise(SIGKILL);
  _exit(result);
}

void *sim_map_shared(size_t bytes) {
  int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE;
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  sim_require_os(memory != MAP_FAILED, "map shared memory");
  return memory;
}

static pid_t start_process(int index, int (*main)(int index, void *arg), void *arg) {
  sim_task *thread = sim_add_thread(index);
  sim_task *worker = sim_add_gpu_worker(index);
  pid_t child = fork();
  if (child < 0) sim_fault("cannot fork");
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  sim_process = index;
  sim_start_task(worker, sim_run_gpu_worker);
  sim_hide_from_tsan();
  sim_enter_task(thread);
  sim_show_to_tsan();
  exit(main(index, arg));
}

// Returns the index of the next process to end.
static int reap(pid_t *children, int count, int *results) {
  for (;;) {
    int status = 0;
    pid_t child = wait(&status);
    if (child < 0 && errno != EINTR) sim_fault("cannot wait for the processes");
    for (int index = 0; index < count; index++) {
      if (children[index] != child) continue;
      children[index] = 0;
      results[index] = WIFEXITED(status) ? WEXITSTATUS(status) : JOB_KILLED;
      if (sim_world->faulted) results[index] = SIM_FAULT;
      if (WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL) {
        sim_log("process %d died of signal %d", index, WTERMSIG(status));
      }
      return index;
    }
  }
}

static void kill_survivors(const pid_t *children, int count, int *results) {
  for (int index = 0; index < count; index++) {
    if (!children[index]) continue;
    kill(children[index], SIGKILL);
    waitpid(children[index], NULL, 0);
    results[index] = SIM_FAULT;
  }
}

static void supervise(pid_t *children, int count, int *results) {
  for (int left = count; left > 0 && !sim_world->faulted; left--) {
    sim_switch_task();
    int index = reap(children, count, results);
    if (sim_remove_process(index)) {
      sim_release_sms_of(index);
      sim_close_imports_of(index);
    } else {
      sim_log("process %d was killed while not scheduled; use job_exit", index);
      sim_world->faulted = true;
    }
  }
  kill_survivors(children, count, results);
}

// Other results are answers, such as a count of GPUs.
static bool is_failure(int result) {
  return result == EXIT_FAILURE || result == JOB_KILLED || result > SIM_MAX_GPUS;
}

void job_run_processes(int count, int (*main)(int index, void *arg), void *arg, int deadline_s,
                       int *results) {
  if (count > SIM_MAX_PROCESSES) sim_fault("%d processes; at most %d", count, SIM_MAX_PROCESSES);
  sim_world_begin(deadline_s);
  sim_scheduler_begin();
  sim_memory_begin();
  sim_stale_loads_begin();
  (void)fflush(NULL);
  pid_t children[SIM_MAX_PROCESSES];
  for (int index = 0; index < count; index++) children[index] = start_process(index, main, arg);
  supervise(children, count, results);
  sim_memory_end();
  sim_scheduler_end();

  bool failed = false;
  for (int index = 0; index < count; index++) failed |= is_failure(results[index]);
  if (failed) (void)fprintf(stderr, "sim: ALLSUM_SIM_SEED=%" PRIu64 " replays this\n", sim_seed());
}

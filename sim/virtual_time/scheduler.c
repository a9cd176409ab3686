#include "sim/virtual_time/scheduler.h"

#include <semaphore.h>
#include <sys/mman.h>

#include "csrc/base/arithmetic.h"
#include "sim/sanitizers.h"

enum {
  MAX_TASKS = 512,
  // A thread may be getting on with work that the simulator cannot see, such as a rendezvous. Only
  // after this many sleeps with no progress anywhere is it taken to be waiting.
  PROMPT_SLEEPS = 256,
  // A waiter then oversleeps by this fraction of the time since the last progress.
  OVERSLEEP_DIVISOR = 8,
};

// A sleep this long is no poll: the sleeper probably acts when it wakes.
static const uint64_t DELIBERATE_SLEEP = 50 * SIM_MILLISECOND;

struct sim_task {
  sem_t may_run;
  bool alive;
  bool idle;  // a GPU worker that sim_wake_gpu_worker may wake
  bool oversleeps;
  int process;
  uint64_t since, due;
  uint64_t progress_seen;
  int sleeps_without_progress;
  const char *call;
  sim_condition condition;
  const void *condition_arg;
};

static struct {
  int count;
  sim_task *running;
  sim_task *gpu_workers[SIM_MAX_PROCESSES];
  sim_task tasks[MAX_TASKS];
} *state;

static _Thread_local sim_task *self;

void sim_scheduler_begin(void) { state = sim_map_shared(sizeof *state); }

void sim_scheduler_end(void) { munmap(state, sizeof *state); }

sim_task *sim_add_thread(int process) {
  sim_task *task = state->tasks;
  while (task < state->tasks + state->count && task->alive) task++;
  if (task == state->tasks + MAX_TASKS) sim_fault("more than %d threads", MAX_TASKS);
  if (task == state->tasks + state->count) state->count++;
  *task = (sim_task){.alive = true, .process = process, .call = "its start"};
  task->due = sim_world->now + sim_random(20 * SIM_MICROSECOND);
  sem_init(&task->may_run, true, 0);
  sim_note_progress();
  return task;
}

sim_task *sim_add_gpu_worker(int process) {
  return state->gpu_workers[process] = sim_add_thread(process);
}

static void wait_to_run(void) {
  while (sem_wait(&self->may_run) != 0) continue;
}

void sim_enter_task(sim_task *task) {
  self = task;
  wait_to_run();
}

bool sim_is_simulated_thread(void) { return self != NULL; }

void sim_begin_call(void) { sim_hide_from_tsan(); }

void sim_end_call(void) { sim_show_to_tsan(); }

static uint64_t due_time(const sim_task *task) {
  if (!task->oversleeps || task->progress_seen != sim_world->progress) return task->due;
  uint64_t late = task->since + (task->since - sim_world->progress_at) / OVERSLEEP_DIVISOR;
  return MAX(late, task->due);
}

static sim_task *any_gpu_worker(void) {
  for (int process = 0; process < SIM_MAX_PROCESSES; process++) {
    if (state->gpu_workers[process]) return state->gpu_workers[process];
  }
  return NULL;
}

// Moves the clock to the next task's time. After a deadlock, the GPU workers report one by one.
static sim_task *next_task(void) {
  if (sim_world->deadlocked || !any_gpu_worker()) return any_gpu_worker();
  sim_task *first = NULL;
  uint64_t time = SIM_NEVER;
  for (sim_task *task = state->tasks; task < state->tasks + state->count; task++) {
    if (!task->alive || due_time(task) >= time) continue;
    first = task;
    time = due_time(task);
  }
  if (!first || time > sim_world->deadline) {
    sim_log(first ? "deadlock: the deadline has passed" : "deadlock: nothing can run");
    sim_world->deadlocked = true;
    return any_gpu_worker();
  }
  if (time > sim_world->now) sim_world->now = time;
  return first;
}

void sim_switch_task(void) {
  sim_task *next = state->running = next_task();
  if (next) sem_post(&next->may_run);
}

void sim_exit_task(void) {
  self->alive = false;
  self = NULL;
  sim_note_progress();
  sim_switch_task();
}

bool sim_remove_process(int process) {
  for (sim_task *task = state->tasks; task < state->tasks + state->count; task++) {
    if (task->process == process) task->alive = false;
  }
  state->gpu_workers[process] = NULL;
  sim_note_progress();
  return state->running->process == process;
}

static void wait_for(uint64_t due, bool oversleeps, const char *call) {
  self->since = sim_world->now;
  self->due = due;
  self->oversleeps = oversleeps;
  self->progress_seen = sim_world->progress;
  self->call = call;
  sim_switch_task();
  wait_to_run();
}

void sim_yield_for(uint64_t nanoseconds) {
  wait_for(sim_world->now + nanoseconds, false, "a call");
}

void sim_sleep(uint64_t nanoseconds) {
  if (self->progress_seen != sim_world->progress) self->sleeps_without_progress = 0;
  int sleeps = ++self->sleeps_without_progress;
  wait_for(sim_world->now + nanoseconds + 1, sleeps > PROMPT_SLEEPS, "a sleep or a polling loop");
  if (nanoseconds >= DELIBERATE_SLEEP) sim_note_progress();
}

void sim_idle_until(uint64_t time, bool polling) {
  self->idle = true;
  wait_for(time, polling, "idle");
  self->idle = false;
}

void sim_wake_gpu_worker(int process) {
  sim_task *worker = state->gpu_workers[process];
  if (!worker || !worker->idle) return;
  worker->idle = worker->oversleeps = false;
  worker->due = sim_world->now + sim_random(4 * SIM_MICROSECOND);
}

void sim_wait_until(sim_condition holds, const void *arg, const char *call) {
  while (!holds(arg)) {
    self->condition = holds;
    self->condition_arg = arg;
    wait_for(SIM_NEVER, false, call);
  }
}

void sim_notify(void) {
  for (sim_task *task = state->tasks; task < state->tasks + state->count; task++) {
    if (task->process != sim_process || !task->condition) continue;
    if (!task->condition(task->condition_arg)) continue;
    task->condition = NULL;
    task->due = sim_world->now + sim_random(2 * SIM_MICROSECOND);
  }
}

void sim_report_threads(void) {
  for (sim_task *task = state->tasks; task < state->tasks + state->count; task++) {
    if (!task->alive || task->process != sim_process || task == self) continue;
    sim_log("process %d: a host thread waits in %s", sim_process, task->call);
  }
}

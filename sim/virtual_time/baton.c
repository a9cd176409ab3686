#include "sim/virtual_time/baton.h"

#include <semaphore.h>
#include <sys/mman.h>

#include "sim/sanitizers.h"

enum {
  MAX_ACTORS = 512,
  // A thread may be getting on with work that the simulator cannot see, such as a rendezvous. Only
  // after this many sleeps with no progress anywhere is it taken to be waiting.
  PROMPT_SLEEPS = 256,
  // A waiter then oversleeps by this fraction of the time since the last progress.
  OVERSLEEP_DIVISOR = 8,
};

// A sleep this long is no poll: the sleeper probably acts when it wakes.
static const uint64_t DELIBERATE_SLEEP = 50 * SIM_MILLISECOND;

struct sim_actor {
  sem_t turn;
  bool alive;
  bool idle;  // an engine that sim_wake_engine may wake
  bool oversleeps;
  int process;
  uint64_t since, due;
  uint64_t progress_seen;
  int fruitless_sleeps;
  const char *call;
  sim_condition condition;
  const void *condition_arg;
};

static struct {
  int count;
  sim_actor *holder;
  sim_actor *engines[SIM_MAX_PROCESSES];
  sim_actor actors[MAX_ACTORS];
} *cast;

static _Thread_local sim_actor *self;

void sim_baton_begin(void) { cast = sim_map_shared(sizeof *cast); }

void sim_baton_end(void) { munmap(cast, sizeof *cast); }

sim_actor *sim_add_thread(int process) {
  sim_actor *actor = cast->actors;
  while (actor < cast->actors + cast->count && actor->alive) actor++;
  if (actor == cast->actors + MAX_ACTORS) sim_fault("more than %d threads", MAX_ACTORS);
  if (actor == cast->actors + cast->count) cast->count++;
  *actor = (sim_actor){.alive = true, .process = process, .call = "its start"};
  actor->due = sim_world->now + sim_random(20 * SIM_MICROSECOND);
  sem_init(&actor->turn, true, 0);
  sim_note_progress();
  return actor;
}

sim_actor *sim_add_engine(int process) { return cast->engines[process] = sim_add_thread(process); }

static void await_baton(void) {
  while (sem_wait(&self->turn) != 0) continue;
}

void sim_become(sim_actor *actor) {
  self = actor;
  await_baton();
}

bool sim_is_actor(void) { return self != NULL; }

void sim_begin_call(void) { sim_hide_from_tsan(); }

void sim_end_call(void) { sim_show_to_tsan(); }

static uint64_t due_time(const sim_actor *actor) {
  if (!actor->oversleeps || actor->progress_seen != sim_world->progress) return actor->due;
  uint64_t late = actor->since + (actor->since - sim_world->progress_at) / OVERSLEEP_DIVISOR;
  return late > actor->due ? late : actor->due;
}

static sim_actor *any_engine(void) {
  for (int process = 0; process < SIM_MAX_PROCESSES; process++) {
    if (cast->engines[process]) return cast->engines[process];
  }
  return NULL;
}

// Moves the clock to the next actor's time. In an overdue run, the engines report one by one.
static sim_actor *next_actor(void) {
  if (sim_world->overdue || !any_engine()) return any_engine();
  sim_actor *first = NULL;
  uint64_t time = SIM_NEVER;
  for (sim_actor *actor = cast->actors; actor < cast->actors + cast->count; actor++) {
    if (!actor->alive || due_time(actor) >= time) continue;
    first = actor;
    time = due_time(actor);
  }
  if (!first || time > sim_world->deadline) {
    sim_say(first ? "deadlock: the deadline has passed" : "deadlock: nothing can run");
    sim_world->overdue = true;
    return any_engine();
  }
  if (time > sim_world->now) sim_world->now = time;
  return first;
}

void sim_pass_baton(void) {
  sim_actor *next = cast->holder = next_actor();
  if (next) sem_post(&next->turn);
}

void sim_retire(void) {
  self->alive = false;
  self = NULL;
  sim_note_progress();
  sim_pass_baton();
}

bool sim_remove_process(int process) {
  for (sim_actor *actor = cast->actors; actor < cast->actors + cast->count; actor++) {
    if (actor->process == process) actor->alive = false;
  }
  cast->engines[process] = NULL;
  sim_note_progress();
  return cast->holder->process == process;
}

static void wait_for(uint64_t due, bool oversleeps, const char *call) {
  self->since = sim_world->now;
  self->due = due;
  self->oversleeps = oversleeps;
  self->progress_seen = sim_world->progress;
  self->call = call;
  sim_pass_baton();
  await_baton();
}

void sim_spend(uint64_t nanoseconds) { wait_for(sim_world->now + nanoseconds, false, "a call"); }

void sim_sleep(uint64_t nanoseconds) {
  if (self->progress_seen != sim_world->progress) self->fruitless_sleeps = 0;
  int sleeps = ++self->fruitless_sleeps;
  wait_for(sim_world->now + nanoseconds + 1, sleeps > PROMPT_SLEEPS, "a sleep or a polling loop");
  if (nanoseconds >= DELIBERATE_SLEEP) sim_note_progress();
}

void sim_idle_until(uint64_t time, bool polling) {
  self->idle = true;
  wait_for(time, polling, "idle");
  self->idle = false;
}

void sim_wake_engine(int process) {
  sim_actor *engine = cast->engines[process];
  if (!engine || !engine->idle) return;
  engine->idle = engine->oversleeps = false;
  engine->due = sim_world->now + sim_random(4 * SIM_MICROSECOND);
}

void sim_wait_until(sim_condition holds, const void *arg, const char *call) {
  while (!holds(arg)) {
    self->condition = holds;
    self->condition_arg = arg;
    wait_for(SIM_NEVER, false, call);
  }
}

void sim_notify(void) {
  for (sim_actor *actor = cast->actors; actor < cast->actors + cast->count; actor++) {
    if (actor->process != sim_process || !actor->condition) continue;
    if (!actor->condition(actor->condition_arg)) continue;
    actor->condition = NULL;
    actor->due = sim_world->now + sim_random(2 * SIM_MICROSECOND);
  }
}

void sim_report_threads(void) {
  for (sim_actor *actor = cast->actors; actor < cast->actors + cast->count; actor++) {
    if (!actor->alive || actor->process != sim_process || actor == self) continue;
    sim_say("process %d: a host thread waits in %s", sim_process, actor->call);
  }
}

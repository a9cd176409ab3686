// The calls by which host code waits, put on the virtual clock by the linker's --wrap. Outside a
// simulated process they are the real ones.
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "sim/sanitizers.h"
#include "sim/virtual_time/scheduler.h"

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming): the linker's names
#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name
WRAP(nanosleep);
WRAP(clock_gettime);
WRAP(pthread_create);
WRAP(pthread_join);
WRAP(pthread_mutex_lock);

typedef struct host_thread {
  struct host_thread *next;
  pthread_t id;
  sim_task *task;
  void *(*main)(void *);
  void *arg;
  bool finished;
} host_thread;

static host_thread *unjoined;

static void sleep_for(uint64_t nanoseconds) {
  sim_hide_from_tsan();
  sim_sleep(nanoseconds);
  sim_show_to_tsan();
}

int __wrap_nanosleep(const struct timespec *time, struct timespec *left) {
  if (!sim_is_simulated_thread()) return __real_nanosleep(time, left);
  sleep_for((uint64_t)time->tv_sec * SIM_SECOND + (uint64_t)time->tv_nsec);
  return 0;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time) {
  if (!sim_is_simulated_thread()) return __real_clock_gettime(clock, time);
  uint64_t now = sim_world->now += 25;
  *time = (struct timespec){(time_t)(now / SIM_SECOND), (long)(now % SIM_SECOND)};
  return 0;
}

static void *run_thread(void *arg) {
  host_thread *thread = arg;
  sim_hide_from_tsan();
  sim_enter_task(thread->task);
  sim_show_to_tsan();
  void *result = thread->main(thread->arg);
  sim_hide_from_tsan();
  thread->finished = true;
  sim_notify();
  sim_exit_task();
  sim_show_to_tsan();
  return result;
}

static pthread_t start(host_thread description, const pthread_attr_t *attributes) {
  sim_hide_from_tsan();
  host_thread *thread = sim_new(sizeof *thread);
  sim_show_to_tsan();
  *thread = description;
  thread->next = unjoined;
  unjoined = thread;
  if (__real_pthread_create(&thread->id, attributes, run_thread, thread) != 0) {
    sim_fault("cannot start a thread");
  }
  return thread->id;
}

void sim_start_task(sim_task *task, void *(*main)(void *)) {
  start((host_thread){.task = task, .main = main}, NULL);
}

int __wrap_pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*main)(void *),
                          void *arg) {
  if (!sim_is_simulated_thread()) return __real_pthread_create(id, attributes, main, arg);
  sim_hide_from_tsan();
  sim_task *task = sim_add_thread(sim_process);
  sim_show_to_tsan();
  *id = start((host_thread){.task = task, .main = main, .arg = arg}, attributes);
  return 0;
}

static bool has_finished(const void *thread) { return ((const host_thread *)thread)->finished; }

static host_thread *take_unjoined(pthread_t id) {
  host_thread **link = &unjoined;
  while (*link && !pthread_equal((*link)->id, id)) link = &(*link)->next;
  host_thread *thread = *link;
  if (!thread) sim_fault("pthread_join of a thread that does not exist");
  *link = thread->next;
  return thread;
}

int __wrap_pthread_join(pthread_t id, void **result) {
  if (!sim_is_simulated_thread()) return __real_pthread_join(id, result);
  sim_hide_from_tsan();
  host_thread *thread = take_unjoined(id);
  sim_wait_until(has_finished, thread, "pthread_join");
  free(thread);
  sim_show_to_tsan();
  return __real_pthread_join(id, result);
}

// The mutex's owner must be scheduled to release it.
int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex) {
  if (!sim_is_simulated_thread()) return __real_pthread_mutex_lock(mutex);
  int error = 0;
  while ((error = pthread_mutex_trylock(mutex)) == EBUSY) sleep_for(SIM_MICROSECOND);
  return error;
}
// NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming)

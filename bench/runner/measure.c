// Each setting gets a short probe, and the few that come close to the best get the full method.
// All ranks see the same times, so they make the same choices.
#include "bench/runner/measure.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench/contenders/local.h"
#include "bench/kernels/tensors.h"

enum { MAX_PROBES = 64, TRIAL_DEADLINE_S = 10, LARGE_BYTES = 16 << 20, LARGE_HOST_BYTES = 2 << 20 };

typedef struct {
  int calls;
  int replays;
} trial_effort;

typedef struct {
  trial_effort probe;
  trial_effort full;
  int finalists;
} search_method;

static const search_method small_method = {{20, 3}, {100, 5}, 3};
static const search_method large_method = {{2, 1}, {10, 5}, 1};
static const search_method cold_method = {{4, 3}, {20, 7}, 2};
static const double probe_noise_us = 0.5;
static const double barrier_delay_s = 2e-3;

typedef struct {
  int variant;
  bench_pdl pdl;
  bench_local_kernel local;  // follows a contender that leaves part of the call undone
  bench_pdl local_pdl;
} call_setting;

typedef struct {
  call_setting setting;
  bench_outcome outcome;
  timing time;
} trial;

typedef struct {
  const bench_task *task;
  const search_method *method;
  trial probes[MAX_PROBES];
  int count;
  int wrong;
} setting_search;

static bool needs_local(const bench_task *task, bench_outcome outcome) {
  return outcome != BENCH_DONE && (task->call.op.norm || !task->contender);
}

static bool overwrites_input(const bench_task *task, bench_outcome outcome) {
  return outcome == BENCH_SUM_IN_INPUT && task->contender;
}

static void print_setting(const bench_task *task, const trial *tried) {
  static const char *const pdl_names[] = {"no PDL", "PDL", "PDL early"};
  const call_setting *s = &tried->setting;
  bool local = needs_local(task, tried->outcome);
  if (task->contender) {
    printf("%s, %s%s", task->contender->variants[s->variant], pdl_names[s->pdl],
           local ? " + " : "");
  }
  if (local) printf("%s, %s", bench_local_name(s->local), pdl_names[s->local_pdl]);
  printf("\n");
}

// Enqueues one call, and notes the contender's outcome. False if the setting cannot do all of it.
static bool enqueue(const bench_task *task, trial *tried) {
  const bench_call *call = &task->call;
  const call_setting *s = &tried->setting;
  tried->outcome =
      task->contender ? task->contender->run(call, s->variant, s->pdl) : BENCH_SUM_IN_INPUT;
  if (tried->outcome == BENCH_UNSUPPORTED) return false;
  if (!needs_local(task, tried->outcome)) return true;
  const void *sum = tried->outcome == BENCH_SUM_IN_INPUT ? call->input : call->output;
  return bench_local_run(call, sum, s->local, s->local_pdl);
}

// The last rank comes late to one more barrier, and none may leave before it has entered.
static bool barrier_waits(const bench_task *task, trial tried) {
  const bench_world *world = task->world;
  CU_CHECK(StreamSynchronize, world->stream);
  if (world->rank == world->size - 1) job_sleep(barrier_delay_s);
  double entered = job_seconds();
  enqueue(task, &tried);
  CU_CHECK(StreamSynchronize, world->stream);
  double left = job_seconds();
  double last_entered = job_max(world->job, entered);
  return job_max(world->job, left < last_entered) == 0;
}

static bool is_correct(const bench_task *task, const trial *tried) {
  const bench_call *call = &task->call;
  if (call->op.collective == BENCH_BARRIER) return barrier_waits(task, *tried);
  bool in_input = overwrites_input(task, tried->outcome) && !call->op.norm;
  return bench_verify(call, in_input ? call->input : call->output, task->contender != NULL);
}

// Peers may write this rank's buffers, so none starts until all have prepared theirs.
static void sync_ranks(const bench_world *world) {
  CU_CHECK(StreamSynchronize, world->stream);
  job_barrier(world->job);
}

// With no trial, times the work between the calls alone.
static timing time_calls(const bench_task *task, trial *tried, trial_effort effort) {
  gpu_begin_capture(task->world->stream);
  for (int i = 0; i < effort.calls; i++) {
    if (task->cold) bench_evict_cache();
    if (tried) enqueue(task, tried);
  }
  CUgraphExec graph = gpu_end_capture(task->world->stream);
  return timing_of_graph(task->world->job, graph, effort.calls, effort.replays);
}

// Verifies an eager call, times a graph of them, and verifies the graph's result too.
static bool verify_and_time(const bench_task *task, trial *tried, trial_effort effort) {
  if (!is_correct(task, tried)) return false;
  bench_poison_outputs(&task->call);
  sync_ranks(task->world);
  tried->time = time_calls(task, tried, effort);
  return overwrites_input(task, tried->outcome) || is_correct(task, tried);
}

static bool run_trial(setting_search *search, trial *tried, trial_effort effort) {
  const bench_task *task = search->task;
  const bench_call *call = &task->call;
  alarm(TRIAL_DEADLINE_S);
  bench_poison_outputs(call);
  sync_ranks(task->world);
  bool supported = enqueue(task, tried);
  bool right = supported && verify_and_time(task, tried, effort);
  sync_ranks(task->world);
  if (overwrites_input(task, tried->outcome)) {
    bench_fill(call->dtype, call->input, call->tokens * call->hidden, (uint32_t)task->world->rank);
  }
  search->wrong += supported && !right;
  if (!supported || task->world->rank != 0) return right;
  if (!right) {
    printf("    WRONG RESULT for %s of %zu x %zu: ", call->op.name, call->tokens, call->hidden);
  } else if (task->verbose) {
    printf("    %9.2f us over %3d calls: ", tried->time.us, effort.calls);
  }
  if (!right || task->verbose) print_setting(task, tried);
  return right;
}

static void probe(setting_search *search, call_setting setting) {
  trial tried = {.setting = setting};
  if (search->count < MAX_PROBES && run_trial(search, &tried, search->method->probe)) {
    search->probes[search->count++] = tried;
  }
}

static const trial *best_with_local(const setting_search *search) {
  const trial *best = NULL;
  for (const trial *tried = search->probes; tried < search->probes + search->count; tried++) {
    if (!needs_local(search->task, tried->outcome)) continue;
    if (!best || tried->time.us < best->time.us) best = tried;
  }
  return best;
}

// Tries all the contender's own settings, then each local kernel after the best, then its launches.
static void probe_settings(setting_search *search) {
  const bench_task *task = search->task;
  const bench_pdl last_pdl = task->pdl ? BENCH_PDL_EARLY : BENCH_PDL_OFF;
  const bench_local_kernel preferred = bench_local_default(&task->call);
  if (!task->contender) probe(search, (call_setting){.local = preferred, .local_pdl = last_pdl});
  for (int variant = 0; task->contender && task->contender->variants[variant]; variant++) {
    for (bench_pdl pdl = BENCH_PDL_OFF; pdl <= last_pdl; pdl++) {
      probe(search, (call_setting){variant, pdl, preferred, last_pdl});
    }
  }
  if (!best_with_local(search)) return;
  call_setting next = best_with_local(search)->setting;
  for (next.local = 0; next.local < BENCH_LOCAL_KERNELS; next.local++) {
    if (next.local != preferred) probe(search, next);
  }
  next = best_with_local(search)->setting;
  for (next.local_pdl = BENCH_PDL_OFF; next.local_pdl < last_pdl; next.local_pdl++) {
    probe(search, next);
  }
}

static int fastest_first(const void *a, const void *b) {
  double difference = ((const trial *)a)->time.us - ((const trial *)b)->time.us;
  return (difference > 0) - (difference < 0);
}

static bool is_large(const bench_task *task) {
  size_t input_bytes = task->call.bytes * (task->call.op.experts ? BENCH_TOP_K : 1);
  size_t limit = task->world->host_memory ? LARGE_HOST_BYTES : LARGE_BYTES;
  return input_bytes * (size_t)task->world->size > limit;
}

bench_measurement bench_measure(const bench_task *task) {
  bool large = is_large(task);
  setting_search search = {task, .method = large        ? &large_method
                                           : task->cold ? &cold_method
                                                        : &small_method};
  probe_settings(&search);
  qsort(search.probes, (size_t)search.count, sizeof *search.probes, fastest_first);

  timing best = {0};
  for (int i = 0; i < search.count && i < search.method->finalists; i++) {
    trial tried = search.probes[i];
    if (tried.time.us > search.probes[0].time.us + probe_noise_us) break;
    if (large && task->cutoff_us > 0 && tried.time.us > task->cutoff_us) break;
    if (!run_trial(&search, &tried, search.method->full)) continue;
    if (best.us == 0 || tried.time.us < best.us) best = tried.time;
  }
  if (task->cold && best.us > 0) {
    best.us = fmax(best.us - time_calls(task, NULL, search.method->full).us, 0.01);
  }
  return (bench_measurement){best, search.wrong};
}

#include "bench/runner/run.h"

#include <string.h>
#include <unistd.h>

#include "bench/contenders/local.h"
#include "bench/contenders/nccl_contender.h"
#include "bench/kernels/tensors.h"
#include "bench/runner/calls.h"
#include "bench/runner/measure.h"
#include "support/reference/reference.h"

// A forced setting that is this much slower than the automatic one is not worth its GPU time.
static const double cutoff_ratio = 2;

typedef struct {
  bench_run *run;
  bench_world world;
  bench_limits limits;
  bench_call buffers;
  char machine[BENCH_MACHINE_BYTES];
} rank_state;

static size_t largest(const bench_numbers *numbers) {
  int most = 0;
  for (int i = 0; i < numbers->count; i++) most = numbers->at[i] > most ? numbers->at[i] : most;
  return (size_t)most;
}

static bench_limits limits_of(const bench_options *options) {
  bench_limits limits = {.tokens = largest(&options->tokens), .hidden = largest(&options->hidden)};
  for (int o = 0; o < options->ops.count; o++) {
    const bench_op *op = &bench_ops[options->ops.at[o]];
    if (op->format) limits.quantised = true;
    if (op->experts) limits.experts = true;
  }
  return limits;
}

static size_t max_bytes(const bench_options *options) {
  allsum_dtype widest = (allsum_dtype)(largest(&options->dtypes) + 1);
  size_t elements = largest(&options->tokens) * largest(&options->hidden);
  return (elements + options->misalign) * ref_element_bytes(widest);
}

static double cutoff_us(const rank_state *state, const bench_contender_spec *spec,
                        const bench_shape *shape) {
  if (spec->allsum.algorithm == ALLSUM_ALGORITHM_AUTO) return 0;
  return cutoff_ratio * bench_find_us(&state->run->results, shape, bench_impl_names[spec->impl]);
}

static void record(rank_state *state, const bench_contender_spec *spec, const bench_shape *shape,
                   timing time) {
  bench_row row = {.shape = *shape, .us = time.us, .spread_us = time.spread_us};
  (void)snprintf(row.impl, sizeof row.impl, "%s", spec->name);
  (void)snprintf(row.machine, sizeof row.machine, "%s", state->machine);
  if (!bench_add_row(&state->run->results, &row)) job_fail_with("over %d results", BENCH_MAX_ROWS);
}

// Whether the contender has a time for this shape.
static bool time_shape(rank_state *state, const bench_contender_spec *spec, bench_task task,
                       bench_shape shape) {
  if (!bench_shape_call(&state->world, &shape, &task.call)) return false;
  task.cutoff_us = cutoff_us(state, spec, &shape);
  bool is_rank_0 = state->world.rank == 0;
  if (is_rank_0 && task.verbose) {
    printf("  %s: %s, %d x %d %s\n", spec->name, shape.op->name, shape.tokens, shape.hidden,
           ref_dtype_name(shape.dtype));
    if (task.contender && task.contender->print_plan) task.contender->print_plan(&task.call);
  }
  bench_measurement measured = bench_measure(&task);
  if (is_rank_0) state->run->wrong_results += measured.wrong;
  if (is_rank_0 && measured.time.us > 0) record(state, spec, &shape, measured.time);
  return measured.time.us > 0;
}

static bench_shape shape_of(const rank_state *state, const bench_op *op, int tokens, int hidden,
                            allsum_dtype dtype) {
  bool sized = op->collective != BENCH_BARRIER;
  return (bench_shape){op, state->world.size, sized ? tokens : 1, sized ? hidden : 1, dtype};
}

typedef struct {
  int tried;
  int timed;
} shape_counts;

static void time_op(rank_state *state, const bench_contender_spec *spec, const bench_task *task,
                    const bench_op *op, shape_counts *counts) {
  const bench_options *options = &state->run->options;
  for (int h = 0; h < options->hidden.count; h++) {
    for (int t = 0; t < options->tokens.count; t++) {
      bench_shape shape =
          shape_of(state, op, options->tokens.at[t], options->hidden.at[h], task->call.dtype);
      counts->tried++;
      counts->timed += time_shape(state, spec, *task, shape);
      if (op->collective == BENCH_BARRIER) return;  // it has one shape
    }
  }
}

static void time_dtype(rank_state *state, const bench_contender_spec *spec, bench_task task,
                       allsum_dtype dtype, shape_counts *counts) {
  const bench_options *options = &state->run->options;
  bench_call *call = &task.call;
  call->dtype = dtype;
  if (options->misalign && bench_is_allsum(spec)) {
    call->input = (char *)call->input + ref_element_bytes(dtype);
  }
  bench_fill_inputs(&state->world, &state->limits, call);
  for (int o = 0; o < options->ops.count; o++) {
    const bench_op *op = &bench_ops[options->ops.at[o]];
    if (bench_supports(spec->impl, op)) time_op(state, spec, &task, op, counts);
  }
}

static void time_host(rank_state *state, const bench_contender *contender, bench_call call) {
  const bench_options *options = &state->run->options;
  alarm(BENCH_START_DEADLINE_S);
  call.dtype = (allsum_dtype)(options->dtypes.at[0] + 1);
  for (int o = 0; o < options->ops.count; o++) {
    int op = options->ops.at[o];
    bench_shape shape = shape_of(state, &bench_ops[op], 1, options->hidden.at[0], call.dtype);
    if (!bench_shape_call(&state->world, &shape, &call)) continue;
    bench_host_time time = bench_measure_host(&state->world, contender, &call);
    if (state->world.rank == 0) state->run->host_times[state->world.size][op] = time;
  }
}

static void time_contender(rank_state *state, const bench_contender_spec *spec) {
  const bench_options *options = &state->run->options;
  double start = job_seconds();
  const bench_contender *contender = bench_contender_of(spec, options);
  bench_task task = {.world = &state->world,
                     .contender = contender,
                     .call = state->buffers,
                     .pdl = !options->no_pdl && bench_has_pdl(&state->world),
                     .cold = options->cold,
                     .verbose = options->verbose};
  if (contender) contender->open(&state->world, &task.call);
  shape_counts counts = {0};
  for (int d = 0; d < options->dtypes.count; d++) {
    time_dtype(state, spec, task, (allsum_dtype)(options->dtypes.at[d] + 1), &counts);
  }
  if (options->host_time && strcmp(spec->name, bench_impl_names[BENCH_ALLSUM]) == 0) {
    time_host(state, contender, task.call);
  }
  if (contender && contender->close) contender->close();
  bench_unshare(&state->world);
  if (state->world.rank != 0) return;
  printf("  [%d/%d] %s: %d of %d shapes in %.1f s\n", state->run->current + 1,
         state->run->contenders.count, spec->name, counts.timed, counts.tried,
         job_seconds() - start);
}

// Tells the parent process which contender failed, should the ranks die. The alarm ends a hang.
static void set_current(rank_state *state, int index) {
  alarm(BENCH_START_DEADLINE_S);
  if (state->world.rank == 0) state->run->current = index;
  job_barrier(state->world.job);
}

static void describe_machine(rank_state *state) {
  static const char label[] = " through host memory";  // report.py looks for it
  char gpus[BENCH_MACHINE_BYTES - sizeof label];
  timing_describe_machine(state->world.job, gpus, sizeof gpus);
  (void)snprintf(state->machine, sizeof state->machine, "%s%s", gpus,
                 state->world.host_memory ? label : "");
}

int bench_run_rank(job_rank *self, void *arg) {
  bench_run *run = arg;
  rank_state state = {
      .run = run,
      .world = bench_world_of(self, run->options.max_blocks, max_bytes(&run->options)),
      .limits = limits_of(&run->options)};
  state.world.host_memory = run->options.host_memory;
  describe_machine(&state);
  if (self->rank == 0) {
    printf("\n%d ranks on %s, %d SMs each\n", self->size, state.machine, state.world.sms);
  }
  state.buffers = bench_alloc_call(&state.world, &state.limits);
  bench_tensors_load(&state.world);
  bench_local_load(&state.world, !run->allsum_failed);
  for (int index = run->first; index < run->contenders.count; index++) {
    set_current(&state, index);
    time_contender(&state, &run->contenders.at[index]);
  }
  set_current(&state, run->contenders.count);
  bench_nccl_unload();
  bench_local_unload();
  return 0;
}

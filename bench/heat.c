#include "bench/heat.h"

#include <unistd.h>

#include "bench/calls.h"
#include "bench/local.h"
#include "bench/measure.h"
#include "bench/nccl_contender.h"
#include "bench/tensors.h"
#include "support/reference/reference.h"

// A forced setting that is this much slower than the automatic one is not worth its GPU time.
static const double hopeless_ratio = 2;

typedef struct {
  bench_run *run;
  bench_world world;
  bench_limits limits;
  bench_call buffers;
  char machine[BENCH_MACHINE_BYTES];
} rank_heat;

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

static double hopeless_us(const rank_heat *heat, const bench_entrant *entrant,
                          const bench_shape *shape) {
  if (entrant->allsum.algorithm == ALLSUM_ALGORITHM_AUTO) return 0;
  return hopeless_ratio *
         bench_find_us(&heat->run->results, shape, bench_impl_names[entrant->impl]);
}

static void record(rank_heat *heat, const bench_entrant *entrant, const bench_shape *shape,
                   bench_time time) {
  bench_row row = {.shape = *shape, .us = time.us, .spread_us = time.spread_us};
  (void)snprintf(row.impl, sizeof row.impl, "%s", entrant->name);
  (void)snprintf(row.machine, sizeof row.machine, "%s", heat->machine);
  if (heat->run->csv) bench_write_row(heat->run->csv, &row);
  if (!bench_add_row(&heat->run->results, &row)) bench_fail("over %d results", BENCH_MAX_ROWS);
}

// Whether the entrant has a time for this shape.
static bool time_shape(rank_heat *heat, const bench_entrant *entrant, bench_task task,
                       bench_shape shape) {
  if (!bench_shape_call(&heat->world, &shape, &task.call)) return false;
  task.hopeless_us = hopeless_us(heat, entrant, &shape);
  bool leads = heat->world.rank == 0;
  if (leads && task.verbose) {
    printf("  %s: %s, %d x %d %s\n", entrant->name, shape.op->name, shape.tokens, shape.hidden,
           ref_dtype_name(shape.dtype));
    if (task.contender && task.contender->print_plan) task.contender->print_plan(&task.call);
  }
  bench_measurement measured = bench_measure(&task);
  if (leads) heat->run->wrong += measured.wrong;
  if (leads && measured.time.us > 0) record(heat, entrant, &shape, measured.time);
  return measured.time.us > 0;
}

static bench_shape shape_of(const rank_heat *heat, const bench_op *op, int tokens, int hidden,
                            allsum_dtype dtype) {
  bool sized = op->collective != BENCH_BARRIER;
  return (bench_shape){op,    heat->world.size,       sized ? tokens : 1, sized ? hidden : 1,
                       dtype, heat->world.host_memory};
}

typedef struct {
  int tried;
  int timed;
} shape_tally;

static void time_op(rank_heat *heat, const bench_entrant *entrant, const bench_task *task,
                    const bench_op *op, shape_tally *tally) {
  const bench_options *options = &heat->run->options;
  for (int h = 0; h < options->hidden.count; h++) {
    for (int t = 0; t < options->tokens.count; t++) {
      bench_shape shape =
          shape_of(heat, op, options->tokens.at[t], options->hidden.at[h], task->call.dtype);
      tally->tried++;
      tally->timed += time_shape(heat, entrant, *task, shape);
      if (op->collective == BENCH_BARRIER) return;  // it has one shape
    }
  }
}

static void time_dtype(rank_heat *heat, const bench_entrant *entrant, bench_task task,
                       allsum_dtype dtype, shape_tally *tally) {
  const bench_options *options = &heat->run->options;
  bench_call *call = &task.call;
  call->dtype = dtype;
  if (options->misalign && bench_is_allsum(entrant)) {
    call->input = (char *)call->input + ref_element_bytes(dtype);
  }
  bench_fill_inputs(&heat->world, &heat->limits, call);
  for (int o = 0; o < options->ops.count; o++) {
    const bench_op *op = &bench_ops[options->ops.at[o]];
    if (bench_takes_part(entrant->impl, op)) time_op(heat, entrant, &task, op, tally);
  }
}

static void time_host(rank_heat *heat, const bench_contender *contender, bench_call call) {
  const bench_options *options = &heat->run->options;
  alarm(BENCH_START_DEADLINE_S);
  call.dtype = (allsum_dtype)(options->dtypes.at[0] + 1);
  for (int o = 0; o < options->ops.count; o++) {
    int op = options->ops.at[o];
    bench_shape shape = shape_of(heat, &bench_ops[op], 1, options->hidden.at[0], call.dtype);
    if (!bench_shape_call(&heat->world, &shape, &call)) continue;
    bench_host_time time = bench_measure_host(&heat->world, contender, &call);
    if (heat->world.rank == 0) heat->run->host_times[heat->world.size][op] = time;
  }
}

static void time_entrant(rank_heat *heat, const bench_entrant *entrant) {
  const bench_options *options = &heat->run->options;
  double start = job_seconds();
  const bench_contender *contender = bench_contender_of(entrant, options);
  bench_task task = {.world = &heat->world,
                     .contender = contender,
                     .call = heat->buffers,
                     .pdl = !options->no_pdl && bench_has_pdl(&heat->world),
                     .cold = options->cold,
                     .verbose = options->verbose};
  if (contender) contender->open(&heat->world, &task.call);
  shape_tally tally = {0};
  for (int d = 0; d < options->dtypes.count; d++) {
    time_dtype(heat, entrant, task, (allsum_dtype)(options->dtypes.at[d] + 1), &tally);
  }
  if (options->host_time && bench_find_name(bench_impl_names, entrant->name) == BENCH_ALLSUM) {
    time_host(heat, contender, task.call);
  }
  if (contender && contender->close) contender->close();
  bench_unshare(&heat->world);
  if (heat->world.rank != 0) return;
  printf("  [%d/%d] %s: %d of %d shapes in %.1f s\n", heat->run->current + 1,
         heat->run->roster.count, entrant->name, tally.timed, tally.tried, job_seconds() - start);
}

// Tells the first process whom to blame if the ranks end now. The alarm ends any that hang.
static void announce(rank_heat *heat, int entrant) {
  alarm(BENCH_START_DEADLINE_S);
  if (heat->world.rank == 0) heat->run->current = entrant;
  job_barrier(heat->world.rig);
}

static void describe_machine(rank_heat *heat) {
  char gpus[BENCH_MACHINE_BYTES - sizeof BENCH_HOST_MEMORY_LABEL];
  bench_describe_machine(&heat->world, gpus, sizeof gpus);
  (void)snprintf(heat->machine, sizeof heat->machine, "%s%s", gpus,
                 heat->world.host_memory ? BENCH_HOST_MEMORY_LABEL : "");
}

int bench_run_heat(job_rank *self, void *arg) {
  bench_run *run = arg;
  rank_heat heat = {
      .run = run,
      .world = bench_world_of(self, run->options.max_blocks, max_bytes(&run->options)),
      .limits = limits_of(&run->options)};
  heat.world.host_memory = run->options.host_memory;
  describe_machine(&heat);
  if (self->rank == 0) {
    printf("\n%d ranks on %s, %d SMs each\n", self->size, heat.machine, heat.world.sms);
  }
  heat.buffers = bench_alloc_call(&heat.world, &heat.limits);
  bench_tensors_load(&heat.world);
  bench_local_load(&heat.world, !run->allsum_failed);
  for (int entrant = run->first; entrant < run->roster.count; entrant++) {
    announce(&heat, entrant);
    time_entrant(&heat, &run->roster.at[entrant]);
  }
  announce(&heat, run->roster.count);
  bench_nccl_unload();
  bench_local_unload();
  return 0;
}

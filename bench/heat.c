#include "bench/heat.h"

#include <unistd.h>

#include "bench/local.h"
#include "bench/measure.h"
#include "bench/nccl_contender.h"
#include "bench/tensors.h"
#include "tools/reference/reference.h"

// A forced setting that is this much slower than the automatic one is not worth its GPU time.
static const double hopeless_ratio = 2;

typedef struct {
  bench_run *run;
  bench_world world;
  bench_call buffers;
  char machine[BENCH_MACHINE_BYTES];
} rank_heat;

static size_t largest(const bench_numbers *numbers) {
  int most = 0;
  for (int i = 0; i < numbers->count; i++) most = numbers->at[i] > most ? numbers->at[i] : most;
  return (size_t)most;
}

static size_t max_elements(const bench_options *options) {
  return largest(&options->tokens) * largest(&options->hidden);
}

static size_t max_bytes(const bench_options *options) {
  allsum_dtype widest = (allsum_dtype)(largest(&options->dtypes) + 1);
  return (max_elements(options) + options->misalign) * ref_element_bytes(widest);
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
  task.call.norm = shape.norm;
  task.call.tokens = (size_t)shape.tokens;
  task.call.hidden = (size_t)shape.hidden;
  task.call.bytes = task.call.tokens * task.call.hidden * ref_element_bytes(shape.dtype);
  task.hopeless_us = hopeless_us(heat, entrant, &shape);
  bool leads = heat->world.rank == 0;
  if (leads && task.verbose) {
    printf("  %s: %s, %d x %d %s\n", entrant->name, bench_op_names[shape.norm], shape.tokens,
           shape.hidden, ref_dtype_name(shape.dtype));
    if (task.contender && task.contender->print_plan) task.contender->print_plan(&task.call);
  }
  bench_measurement measured = bench_measure(&task);
  if (leads) heat->run->wrong += measured.wrong;
  if (leads && measured.time.us > 0) record(heat, entrant, &shape, measured.time);
  return measured.time.us > 0;
}

// Returns how many shapes got a time.
static int time_dtype(rank_heat *heat, const bench_entrant *entrant, bench_task task,
                      allsum_dtype dtype) {
  const bench_options *options = &heat->run->options;
  bench_call *call = &task.call;
  call->dtype = dtype;
  if (options->misalign && bench_is_allsum(entrant)) {
    call->input = (char *)call->input + ref_element_bytes(dtype);
  }
  bench_fill(dtype, call->input, max_elements(options), (uint32_t)heat->world.rank);
  bench_fill(dtype, call->residual, max_elements(options), BENCH_RESIDUAL_SEED);
  bench_fill(dtype, call->weight, largest(&options->hidden), BENCH_WEIGHT_SEED);
  int timed = 0;
  for (int o = 0; o < options->ops.count; o++) {
    for (int h = 0; h < options->hidden.count; h++) {
      for (int t = 0; t < options->tokens.count; t++) {
        bench_shape shape = {options->ops.at[o], heat->world.size, options->tokens.at[t],
                             options->hidden.at[h], dtype};
        timed += time_shape(heat, entrant, task, shape);
      }
    }
  }
  return timed;
}

static void time_host(rank_heat *heat, const bench_contender *contender, bench_call call) {
  const bench_options *options = &heat->run->options;
  alarm(BENCH_START_DEADLINE_S);
  call.dtype = (allsum_dtype)(options->dtypes.at[0] + 1);
  call.tokens = 1;
  call.hidden = (size_t)options->hidden.at[0];
  for (int o = 0; o < options->ops.count; o++) {
    call.norm = options->ops.at[o];
    bench_host_time time = bench_measure_host(&heat->world, contender, &call);
    if (heat->world.rank == 0) heat->run->host_times[heat->world.size][call.norm] = time;
  }
}

static void time_entrant(rank_heat *heat, const bench_entrant *entrant) {
  const bench_options *options = &heat->run->options;
  double start = rig_seconds();
  const bench_contender *contender = bench_contender_of(entrant, options);
  bench_task task = {.world = &heat->world,
                     .contender = contender,
                     .call = heat->buffers,
                     .pdl = !options->no_pdl && bench_has_pdl(&heat->world),
                     .cold = options->cold,
                     .verbose = options->verbose};
  if (contender) contender->open(&heat->world, &task.call);
  int timed = 0;
  for (int d = 0; d < options->dtypes.count; d++) {
    timed += time_dtype(heat, entrant, task, (allsum_dtype)(options->dtypes.at[d] + 1));
  }
  if (options->host_time && bench_find_name(bench_impl_names, entrant->name) == BENCH_ALLSUM) {
    time_host(heat, contender, task.call);
  }
  if (contender && contender->close) contender->close();
  bench_unshare(&heat->world);
  if (heat->world.rank != 0) return;
  int shapes =
      options->dtypes.count * options->ops.count * options->hidden.count * options->tokens.count;
  printf("  [%d/%d] %s: %d of %d shapes in %.1f s\n", heat->run->current + 1,
         heat->run->roster.count, entrant->name, timed, shapes, rig_seconds() - start);
}

// Tells the first process whom to blame if the ranks end now. The alarm ends any that hang.
static void announce(rank_heat *heat, int entrant) {
  alarm(BENCH_START_DEADLINE_S);
  if (heat->world.rank == 0) heat->run->current = entrant;
  rig_barrier(heat->world.rig);
}

int bench_run_heat(rig_rank *self, void *arg) {
  bench_run *run = arg;
  size_t bytes = max_bytes(&run->options);
  rank_heat heat = {.run = run, .world = bench_world_of(self, run->options.max_blocks, bytes)};
  bench_describe_machine(&heat.world, heat.machine, sizeof heat.machine);
  if (self->rank == 0) {
    printf("\n%d ranks on %s, %d SMs each\n", self->size, heat.machine, heat.world.sms);
  }
  heat.buffers = (bench_call){.input = rig_alloc(bytes),
                              .output = rig_alloc(bytes),
                              .residual = rig_alloc(bytes),
                              .residual_out = rig_alloc(bytes),
                              .weight = rig_alloc(largest(&run->options.hidden) * sizeof(float))};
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

#include "bench/allsum_contender.h"

#include <dlfcn.h>
#include <stdio.h>

#include "bench/world.h"

enum { TIMEOUT_MS = 3000 };
enum { OUT_OF_PLACE, IN_PLACE };

#define API_CALLS(X) \
  X(last_error)      \
  X(comm_init)       \
  X(comm_destroy)    \
  X(comm_status)     \
  X(mem_alloc)       \
  X(all_reduce)      \
  X(all_reduce_norm) \
  X(plan_all_reduce)

#define FIELD(name) __typeof__(allsum_##name) *(name);
static struct {
  API_CALLS(FIELD)
} api;
#undef FIELD

static bench_allsum_setup setup;
static const bench_world *world;
static allsum_comm *comm;

const char *bench_algorithm_name(allsum_algorithm algorithm) {
  return (const char *[]){"auto", "one_shot", "two_shot"}[algorithm];
}

const char *bench_transfer_name(allsum_transfer transfer) {
  return (const char *[]){"auto", "push", "pull", "copy_engine"}[transfer];
}

allsum_args bench_allsum_args(const bench_call *call, bench_pdl pdl) {
  allsum_args args = ALLSUM_ARGS_INIT;
  args.dtype = call->dtype;
  args.tokens = call->tokens;
  args.hidden = call->hidden;
  args.input = call->input;
  args.output = call->output;
  if (pdl != BENCH_PDL_OFF) args.flags |= ALLSUM_PDL;
  if (pdl == BENCH_PDL_EARLY) args.flags |= ALLSUM_PDL_EARLY_TRIGGER;
  return args;
}

allsum_norm bench_allsum_norm(const bench_call *call) {
  allsum_norm norm = ALLSUM_NORM_INIT;
  norm.eps = BENCH_EPS;
  norm.weight = call->weight;
  norm.residual = call->residual;
  norm.residual_out = call->residual_out;
  return norm;
}

static void check(allsum_status status) {
  if (status != ALLSUM_OK) bench_fail("allsum: %s", api.last_error());
}

static void *symbol(void *library, const char *name) {
  void *found = dlsym(library, name);
  if (!found) bench_fail("%s", dlerror());
  return found;
}

static void load_api(void) {
  void *library = setup.library ? dlopen(setup.library, RTLD_NOW | RTLD_DEEPBIND) : NULL;
  if (setup.library && !library) bench_fail("%s", dlerror());
#define FILL(name) api.name = library ? symbol(library, "allsum_" #name) : (void *)allsum_##name;
  API_CALLS(FILL)
#undef FILL
}

static void open_allsum(const bench_world *opened, bench_call *call) {
  world = opened;
  load_api();
  allsum_config config = ALLSUM_CONFIG_INIT;
  config.max_blocks = world->max_blocks;
  config.timeout_ms = TIMEOUT_MS;
  check(api.comm_init(&comm, world->rank, world->size, rig_all_gather, world->rig, &config));
  if (!setup.zero_copy) return;
  check(api.mem_alloc(comm, world->max_bytes, &call->input));
  check(api.mem_alloc(comm, world->max_bytes, &call->output));
}

static allsum_args args_for(const bench_call *call, bench_pdl pdl) {
  allsum_args args = bench_allsum_args(call, pdl);
  args.algorithm = setup.algorithm;
  args.transfer = setup.transfer;
  if (setup.zero_copy) args.flags |= ALLSUM_ZERO_COPY | (call->norm ? 0 : ALLSUM_ZERO_COPY_OUTPUT);
  return args;
}

static bench_outcome run(const bench_call *call, int variant, bench_pdl pdl) {
  allsum_args args = args_for(call, pdl);
  if (variant == IN_PLACE) {
    if (call->norm || !setup.zero_copy) return BENCH_UNSUPPORTED;
    args.output = call->input;
  }
  allsum_norm norm = bench_allsum_norm(call);
  check(call->norm ? api.all_reduce_norm(comm, &args, &norm, world->stream)
                   : api.all_reduce(comm, &args, world->stream));
  return variant == IN_PLACE ? BENCH_SUM_IN_INPUT : BENCH_DONE;
}

static void print_plan(const bench_call *call) {
  allsum_args args = args_for(call, BENCH_PDL_OFF);
  allsum_norm norm = bench_allsum_norm(call);
  allsum_plan plan = ALLSUM_PLAN_INIT;
  check(api.plan_all_reduce(comm, &args, call->norm ? &norm : NULL, &plan));
  printf("    plan: %s %s%s, %zu x %d blocks of %d threads, cluster %d\n",
         bench_algorithm_name(plan.algorithm), bench_transfer_name(plan.transfer),
         plan.zero_copy ? " zero copy" : "", plan.launches, plan.blocks, plan.threads,
         plan.cluster);
}

static void close_allsum(void) {
  check(api.comm_status(comm, NULL));
  rig_barrier(world->rig);
  check(api.comm_destroy(comm));
}

const bench_contender *bench_allsum(const bench_allsum_setup *chosen) {
  static const char *const variants[] = {"out of place", "in place", NULL};
  static const bench_contender contender = {variants, open_allsum, run, print_plan, close_allsum};
  setup = *chosen;
  return &contender;
}

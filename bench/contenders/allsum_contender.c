#include "bench/contenders/allsum_contender.h"

#include <dlfcn.h>
#include <stdio.h>

#include "bench/contenders/world.h"
#include "support/reference/reference.h"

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
  X(plan_all_reduce) \
  X(all_gather)      \
  X(reduce_scatter) X(broadcast) X(reduce) X(all_to_all) X(gather) X(scatter) X(barrier)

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
  if (status != ALLSUM_OK) job_fail_with("allsum: %s", api.last_error());
}

static void *symbol(void *library, const char *name) {
  void *found = dlsym(library, name);
  if (!found) job_fail_with("%s", dlerror());
  return found;
}

static void load_api(void) {
  void *library = setup.library ? dlopen(setup.library, RTLD_NOW | RTLD_DEEPBIND) : NULL;
  if (setup.library && !library) job_fail_with("%s", dlerror());
#define FILL(name) api.name = library ? symbol(library, "allsum_" #name) : (void *)allsum_##name;
  API_CALLS(FILL)
#undef FILL
}

static void open_allsum(const bench_world *opened, bench_call *call) {
  world = opened;
  load_api();
  allsum_config config = ALLSUM_CONFIG_INIT;
  config.struct_size = offsetof(allsum_config, flags);  // --library may name an older build
  config.max_blocks = world->max_blocks;
  config.timeout_ms = TIMEOUT_MS;
  if (world->host_memory) config.transport = ALLSUM_TRANSPORT_HOST;
  check(api.comm_init(&comm, world->rank, world->size, job_all_gather, world->job, &config));
  if (!setup.zero_copy) return;
  check(api.mem_alloc(comm, world->max_bytes, &call->input));
  check(api.mem_alloc(comm, world->max_bytes, &call->output));
}

// A call's arguments, which point at one another.
typedef struct {
  allsum_args args;
  allsum_norm norm;
  allsum_quant quant;
  allsum_moe moe;
} call_arguments;

static void add_quant(call_arguments *all, const bench_call *call) {
  all->quant = (allsum_quant)ALLSUM_QUANT_INIT;
  allsum_quant *quant = &all->quant;
  quant->format = call->op.format;
  quant->layout = call->op.layout;
  quant->codes = call->quant.codes;
  if (quant->format != ALLSUM_NVFP4) quant->group = call->quant.group;
  if (quant->format != ALLSUM_FP8_STATIC) quant->scales = call->quant.scales;
  if (quant->format == ALLSUM_FP8_STATIC || quant->format == ALLSUM_NVFP4) {
    quant->scale = call->quant.scale;
  }
  all->norm.quant = quant;
  all->args.output = NULL;
}

static void add_experts(call_arguments *all, const bench_call *call) {
  all->moe = (allsum_moe)ALLSUM_MOE_INIT;
  allsum_moe *moe = &all->moe;
  moe->flags = ALLSUM_MOE_FP32_WEIGHTS;
  moe->top_k = BENCH_TOP_K;
  moe->rows = BENCH_TOP_K * call->tokens;
  moe->weights = call->moe.weights;
  moe->shared = call->moe.shared;
  if (call->op.experts == BENCH_INDEXED_EXPERTS) moe->indices = call->moe.indices;
  all->args.moe = moe;
  all->args.input = call->moe.rows;
}

static void shard_residual(allsum_norm *norm, const bench_call *call) {
  allsum_rows owned = allsum_owned_rows(call->tokens, world->rank, world->size);
  size_t offset = owned.count ? owned.first * call->hidden * ref_element_bytes(call->dtype) : 0;
  norm->flags |= ALLSUM_NORM_SHARDED;
  norm->residual = (char *)call->residual + offset;
  norm->residual_out = (char *)call->residual_out + offset;
}

static void describe(call_arguments *all, const bench_call *call, bench_pdl pdl) {
  const bench_op *op = &call->op;
  allsum_args *args = &all->args;
  *args = bench_allsum_args(call, pdl);
  all->norm = bench_allsum_norm(call);
  args->algorithm = setup.algorithm;
  args->transfer = setup.transfer;
  args->compression = op->compression;
  args->root = BENCH_ROOT;
  if (setup.zero_copy) args->flags |= ALLSUM_ZERO_COPY | (op->norm ? 0 : ALLSUM_ZERO_COPY_OUTPUT);
  if (op->collective != BENCH_ALL_REDUCE) {
    args->tokens = 1;
    args->hidden = call->count;
  }
  if (op->format) add_quant(all, call);
  if (op->experts) add_experts(all, call);
  if (op->sharded) shard_residual(&all->norm, call);
}

static allsum_status enqueue(const bench_op *op, const call_arguments *all) {
  if (op->norm) return api.all_reduce_norm(comm, &all->args, &all->norm, world->stream);
  if (op->collective == BENCH_BARRIER) return api.barrier(comm, world->stream);
  __typeof__(allsum_all_reduce) *const calls[] = {[BENCH_ALL_REDUCE] = api.all_reduce,
                                                  [BENCH_ALL_GATHER] = api.all_gather,
                                                  [BENCH_REDUCE_SCATTER] = api.reduce_scatter,
                                                  [BENCH_BROADCAST] = api.broadcast,
                                                  [BENCH_REDUCE] = api.reduce,
                                                  [BENCH_ALL_TO_ALL] = api.all_to_all,
                                                  [BENCH_GATHER] = api.gather,
                                                  [BENCH_SCATTER] = api.scatter};
  return calls[op->collective](comm, &all->args, world->stream);
}

// A refusal launches nothing, so it fails the check of this result and spares the other ops.
static void check_or_warn(const bench_op *op, allsum_status status) {
  if (status != ALLSUM_ERROR_ARGUMENT || bench_is_basic(op)) {
    check(status);
  } else if (world->rank == 0) {
    printf("    allsum refused %s: %s\n", op->name, api.last_error());
  }
}

static bench_outcome run(const bench_call *call, int variant, bench_pdl pdl) {
  const bench_op *op = &call->op;
  if (op->collective == BENCH_BARRIER && pdl != BENCH_PDL_OFF) return BENCH_UNSUPPORTED;
  call_arguments all;
  describe(&all, call, pdl);
  if (variant == IN_PLACE) {
    if (op->norm || !setup.zero_copy) return BENCH_UNSUPPORTED;
    all.args.output = call->input;
  }
  check_or_warn(op, enqueue(op, &all));
  return variant == IN_PLACE ? BENCH_SUM_IN_INPUT : BENCH_DONE;
}

static void print_plan(const bench_call *call) {
  if (call->op.collective != BENCH_ALL_REDUCE) return;
  call_arguments all;
  describe(&all, call, BENCH_PDL_OFF);
  allsum_plan plan = ALLSUM_PLAN_INIT;
  if (api.plan_all_reduce(comm, &all.args, call->op.norm ? &all.norm : NULL, &plan) != ALLSUM_OK) {
    return;  // the call itself will say why
  }
  printf("    plan: %s %s%s, %zu x %d blocks of %d threads, cluster %d\n",
         bench_algorithm_name(plan.algorithm), bench_transfer_name(plan.transfer),
         plan.zero_copy ? " zero copy" : "", plan.launches, plan.blocks, plan.threads,
         plan.cluster);
}

static void close_allsum(void) {
  check(api.comm_status(comm, NULL));
  job_barrier(world->job);
  check(api.comm_destroy(comm));
}

const bench_contender *bench_allsum(const bench_allsum_setup *chosen) {
  static const char *const variants[] = {"out of place", "in place", NULL};
  static const bench_contender contender = {sizeof(bench_call), variants,    open_allsum, run,
                                            print_plan,         close_allsum};
  setup = *chosen;
  return &contender;
}

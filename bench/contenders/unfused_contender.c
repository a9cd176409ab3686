#include "bench/contenders/unfused_contender.h"

#include <stdio.h>

#include "bench/contenders/allsum_contender.h"
#include "bench/contenders/world.h"
#include "bench/kernels/args.h"
#include "csrc/base/arithmetic.h"
#include "support/reference/reference.h"

enum { WARP = 32, MIN_COMBINE_THREADS = 128 };

// When the separate kernel lets the next one start. It uses PDL whenever the all-reduce does.
enum { LATE_TRIGGER, EARLY_TRIGGER };

extern const unsigned char unfused_image[];

static const bench_world *world;
static const bench_contender *allsum;
static CUfunction kernels[BENCH_OPS][ALLSUM_BFLOAT16 + 1];
static void *intermediate;  // what the first kernel hands to the second

static void open_unfused(const bench_world *opened, bench_call *call) {
  world = opened;
  allsum = bench_allsum(&(bench_allsum_setup){0});
  allsum->open(world, call);
  intermediate = gpu_alloc(world->max_bytes);
}

static void close_unfused(void) {
  allsum->close();
  gpu_free(intermediate);
}

// Loading may wait for the device, so it must come before a setting's first launch.
static CUfunction kernel_for(const bench_call *call) {
  CUfunction *kernel = &kernels[bench_find_op(call->op.name) - bench_ops][call->dtype];
  if (*kernel) return *kernel;
  char name[64];
  (void)snprintf(name, sizeof name, "%s_%s", call->op.name, ref_dtype_name(call->dtype));
  *kernel = gpu_kernel(unfused_image, name);
  job_barrier(world->job);
  return *kernel;
}

static bench_call with_norm_only(const bench_call *call) {
  bench_call basic = *call;
  basic.op = *bench_find_op("rmsnorm");
  return basic;
}

static bench_outcome run_quantised(const bench_call *call, bool early_trigger, bench_pdl pdl) {
  size_t sms = (size_t)world->sms;
  size_t row_packets = call->hidden / BENCH_PACKET_VALUES;
  size_t min_row_warps = CEIL_DIV(row_packets, WARP * BENCH_QUANTISE_PACKETS);
  size_t block_warps = BENCH_UNFUSED_THREADS / WARP;
  if (min_row_warps > block_warps) return BENCH_UNSUPPORTED;
  size_t block_rows = MIN(block_warps / min_row_warps, CEIL_DIV(call->tokens, sms));
  size_t row_warps = MIN(block_warps / block_rows, CEIL_DIV(row_packets, WARP));
  size_t blocks = MIN(sms, CEIL_DIV(call->tokens, block_rows));
  // Swizzled scales have spare rows to clear, which blocks with no row can help with.
  if (call->op.layout == ALLSUM_SWIZZLED_128X4) blocks = sms;
  bench_quantise_args args = {
      .from = intermediate,
      .quant = call->quant,
      .tokens = (uint32_t)call->tokens,
      .groups = call->quant.group ? (uint32_t)(call->hidden / call->quant.group) : 0,
      .row_packets = (uint32_t)row_packets,
      .row_threads = (uint32_t)(row_warps * WARP),
      .block_rows = (uint32_t)block_rows,
      .early_trigger = early_trigger};
  CUfunction quantise = kernel_for(call);

  bench_call norm = with_norm_only(call);
  norm.output = intermediate;
  bench_outcome outcome = allsum->run(&norm, 0, pdl);
  gpu_launch(quantise, (unsigned)blocks, args.block_rows * args.row_threads, &args,
             pdl != BENCH_PDL_OFF, world->stream);
  return outcome;
}

static bench_outcome run_experts(const bench_call *call, bool early_trigger, bench_pdl pdl) {
  size_t sms = (size_t)world->sms;
  size_t row_packets = call->hidden / BENCH_PACKET_VALUES;
  size_t packets = call->tokens * row_packets;
  size_t threads = MIN_COMBINE_THREADS;
  while (threads < BENCH_UNFUSED_THREADS && threads * sms < packets) threads *= 2;
  bench_combine_args args = {call->moe, intermediate, (uint32_t)call->tokens, (uint32_t)row_packets,
                             early_trigger};
  gpu_launch(kernel_for(call), (unsigned)MIN(sms, CEIL_DIV(packets, threads)), (unsigned)threads,
             &args, pdl != BENCH_PDL_OFF, world->stream);

  bench_call norm = with_norm_only(call);
  norm.input = intermediate;
  return allsum->run(&norm, 0, pdl);
}

static bench_outcome run(const bench_call *call, int variant, bench_pdl pdl) {
  bool early_trigger = variant == EARLY_TRIGGER;
  bool fits = call->dtype != ALLSUM_FLOAT32 && call->hidden % BENCH_PACKET_VALUES == 0;
  if (!fits || (early_trigger && pdl == BENCH_PDL_OFF)) return BENCH_UNSUPPORTED;
  return call->op.experts ? run_experts(call, early_trigger, pdl)
                          : run_quantised(call, early_trigger, pdl);
}

static const char *const variants[] = {"other kernel late", "other kernel early", NULL};
const bench_contender bench_allsum_unfused = {sizeof(bench_call), variants, open_unfused, run, NULL,
                                              close_unfused};

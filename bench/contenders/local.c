#include "bench/contenders/local.h"

#include <stdio.h>
#include <string.h>

#include "bench/contenders/allsum_contender.h"
#include "bench/kernels/args.h"
#include "csrc/base/arithmetic.h"
#include "support/reference/reference.h"

enum { PACKET_BYTES = 16, WARP = 32, MAX_THREADS = 1024 };

extern const unsigned char local_image[];

static const bench_world *world;
static CUfunction norms[ALLSUM_FLOAT32 + 1][BENCH_LOCAL_ALLSUM];
static CUfunction copy;
static CUfunction evict;
static bench_copy_args evict_args;
static allsum_comm *one_rank_comm;

const char *bench_local_name(bench_local_kernel kernel) {
  return (const char *[]){"narrow", "medium", "wide", "allsum on one rank"}[kernel];
}

bench_local_kernel bench_local_default(const bench_call *call) {
  size_t row_bytes = call->bytes / call->tokens;
  bool fits = row_bytes % PACKET_BYTES == 0 && row_bytes / PACKET_BYTES / 2 <= MAX_THREADS;
  return fits ? BENCH_LOCAL_MEDIUM : BENCH_LOCAL_ALLSUM;
}

static int gather_one_rank(void *user, const void *mine, void *all, size_t bytes) {
  (void)user;
  memcpy(all, mine, bytes);
  return 0;
}

void bench_local_load(const bench_world *loaded, bool with_allsum) {
  world = loaded;
  for (allsum_dtype dtype = ALLSUM_FLOAT16; dtype <= ALLSUM_FLOAT32; dtype++) {
    for (int kernel = 0; kernel < BENCH_LOCAL_ALLSUM; kernel++) {
      char name[32];
      (void)snprintf(name, sizeof name, "norm_%s_%d", ref_dtype_name(dtype), 1 << kernel);
      norms[dtype][kernel] = gpu_kernel(local_image, name);
    }
  }
  copy = gpu_kernel(local_image, "copy");
  evict = gpu_kernel(local_image, "evict");

  size_t cache_bytes = (size_t)timing_gpu_attribute(world->job, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  size_t bytes = 2 * cache_bytes / (size_t)world->ranks_per_gpu;
  void *zeros = gpu_alloc(bytes);
  CU_CHECK(MemsetD8Async, (CUdeviceptr)zeros, 0, bytes, world->stream);
  evict_args = (bench_copy_args){.from = zeros, .to = zeros, .packets = bytes / PACKET_BYTES};

  if (!with_allsum) return;
  allsum_config config = ALLSUM_CONFIG_INIT;
  config.max_blocks = world->sms;
  bool failed = allsum_comm_init(&one_rank_comm, 0, 1, gather_one_rank, NULL, &config) != ALLSUM_OK;
  if (failed) (void)fprintf(stderr, "allsum cannot serve as the norm: %s\n", allsum_last_error());
  if (job_max(world->job, failed) > 0) bench_local_unload();
}

void bench_local_unload(void) {
  ALLSUM_CHECK(allsum_comm_destroy(one_rank_comm));
  one_rank_comm = NULL;
}

static bool run_allsum(const bench_call *call, const void *sum, bench_pdl pdl) {
  if (!one_rank_comm) return false;
  allsum_args args = bench_allsum_args(call, pdl);
  allsum_norm norm = bench_allsum_norm(call);
  args.input = sum;
  ALLSUM_CHECK(call->op.norm ? allsum_all_reduce_norm(one_rank_comm, &args, &norm, world->stream)
                             : allsum_all_reduce(one_rank_comm, &args, world->stream));
  return true;
}

static bool run_norm(const bench_call *call, const void *sum, bench_local_kernel kernel,
                     bench_pdl pdl) {
  size_t row_bytes = call->bytes / call->tokens;
  size_t packets = (size_t)1 << kernel;
  size_t max_threads = BENCH_NORM_MAX_THREADS(packets);
  size_t row_threads = WARP * CEIL_DIV(row_bytes / PACKET_BYTES, WARP * packets);
  if (row_bytes % PACKET_BYTES != 0 || row_threads > max_threads) return false;
  size_t block_rows = MIN(max_threads / row_threads, CEIL_DIV(call->tokens, (size_t)world->sms));
  size_t blocks = MIN((size_t)world->sms, CEIL_DIV(call->tokens, block_rows));
  bench_norm_args args = {.sum = sum,
                          .residual = call->residual,
                          .weight = call->weight,
                          .residual_out = call->residual_out,
                          .output = call->output,
                          .tokens = (uint32_t)call->tokens,
                          .row_packets = (uint32_t)(row_bytes / PACKET_BYTES),
                          .row_threads = (uint32_t)row_threads,
                          .block_rows = (uint32_t)block_rows,
                          .inverse_hidden = 1.0F / (float)call->hidden,
                          .early_trigger = pdl == BENCH_PDL_EARLY};
  gpu_launch(norms[call->dtype][kernel], (unsigned)blocks, (unsigned)(block_rows * row_threads),
             &args, pdl != BENCH_PDL_OFF, world->stream);
  return true;
}

static bool run_copy(const bench_call *call, const void *sum, bench_pdl pdl) {
  if (call->bytes % PACKET_BYTES != 0) return false;
  bench_copy_args args = {sum, call->output, call->bytes / PACKET_BYTES, pdl == BENCH_PDL_EARLY};
  size_t threads = 256;
  while (threads < MAX_THREADS && threads * (size_t)world->sms < args.packets) threads *= 2;
  size_t blocks = MIN((size_t)world->sms, CEIL_DIV(args.packets, threads));
  gpu_launch(copy, (unsigned)blocks, (unsigned)threads, &args, pdl != BENCH_PDL_OFF, world->stream);
  return true;
}

bool bench_local_run(const bench_call *call, const void *sum, bench_local_kernel kernel,
                     bench_pdl pdl) {
  if (kernel == BENCH_LOCAL_ALLSUM) return run_allsum(call, sum, pdl);
  if (call->op.norm) return run_norm(call, sum, kernel, pdl);
  return kernel == BENCH_LOCAL_MEDIUM && run_copy(call, sum, pdl);
}

void bench_evict_cache(void) {
  gpu_launch(evict, (unsigned)world->sms, MAX_THREADS, &evict_args, false, world->stream);
}

CUfunction bench_empty_kernel(void) { return gpu_kernel(local_image, "empty"); }

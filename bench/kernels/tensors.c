#include "bench/kernels/tensors.h"

#include "csrc/base/arithmetic.h"
#include "support/launcher/ranks.h"

enum { THREADS = 256, MAX_VERIFIED_ROWS = 256 };

extern const unsigned char tensors_image[];

static const bench_world *world;
static CUfunction fill;
static CUfunction fill_indices;
static CUfunction verify_rows;
static CUfunction verify_collective;
static uint32_t *wrong;

void bench_tensors_load(const bench_world *loaded) {
  world = loaded;
  fill = gpu_kernel(tensors_image, "fill");
  fill_indices = gpu_kernel(tensors_image, "fill_indices");
  verify_rows = gpu_kernel(tensors_image, "verify_rows");
  verify_collective = gpu_kernel(tensors_image, "verify_collective");
  wrong = gpu_alloc(sizeof *wrong);
}

void bench_fill(allsum_dtype dtype, void *tensor, size_t count, uint32_t seed) {
  bench_fill_args args = {dtype, seed, tensor, count};
  gpu_launch(fill, 8 * (unsigned)world->sms, THREADS, &args, false, world->stream);
}

void bench_fill_indices(const bench_call *call) {
  bench_call args = *call;
  gpu_launch(fill_indices, (unsigned)world->sms, THREADS, &args, false, world->stream);
}

// NVFP4's tiles are the largest.
size_t bench_max_scales_bytes(size_t tokens, size_t hidden) {
  return ROUND_UP(tokens, 128) * ROUND_UP(CEIL_DIV(hidden, 16), 4);
}

static void poison(void *tensor, size_t bytes) {
  CU_CHECK(MemsetD8Async, (CUdeviceptr)tensor, 0xFF, bytes, world->stream);
}

void bench_poison_outputs(const bench_call *call) {
  if (call->op.norm) poison(call->residual_out, call->bytes);
  if (call->op.format) {
    poison(call->quant.codes, call->tokens * call->hidden);
    poison(call->quant.scales, bench_max_scales_bytes(call->tokens, call->hidden));
  } else {
    poison(call->output, call->bytes);
  }
}

bool bench_verify(const bench_call *call, const void *result, bool exchanged) {
  bench_verify_args args = {.call = *call,
                            .result = result,
                            .rank = world->rank,
                            .first_rank = exchanged ? 0 : world->rank,
                            .ranks = exchanged ? world->size : 1,
                            .residual_rows = {0, call->tokens},
                            .wrong = wrong};
  if (call->op.sharded) {
    args.residual_rows = allsum_owned_rows(call->tokens, world->rank, world->size);
  }
  CU_CHECK(MemsetD8Async, (CUdeviceptr)wrong, 0, sizeof *wrong, world->stream);
  if (call->op.collective == BENCH_ALL_REDUCE) {
    unsigned rows = (unsigned)MIN(call->tokens, MAX_VERIFIED_ROWS);
    gpu_launch(verify_rows, rows, THREADS, &args, false, world->stream);
  } else {
    gpu_launch(verify_collective, 8 * (unsigned)world->sms, THREADS, &args, false, world->stream);
  }
  uint32_t count = 0;
  gpu_download(&count, wrong, sizeof count, world->stream);
  return job_max(world->job, count) == 0;
}

#include "bench/tensors.h"

#include "bench/world.h"

enum { THREADS = 256, MAX_VERIFIED_ROWS = 256 };

extern const unsigned char tensors_image[];

static const bench_world *world;
static CUfunction fill;
static CUfunction verify;
static uint32_t *wrong;

void bench_tensors_load(const bench_world *loaded) {
  world = loaded;
  fill = rig_kernel(tensors_image, "fill");
  verify = rig_kernel(tensors_image, "verify");
  wrong = rig_alloc(sizeof *wrong);
}

void bench_fill(allsum_dtype dtype, void *tensor, size_t count, uint32_t seed) {
  bench_fill_args args = {dtype, seed, tensor, count};
  rig_launch(fill, 8 * (unsigned)world->sms, THREADS, &args, false, world->stream);
}

void bench_spoil_outputs(const bench_call *call) {
  RIG_CU(MemsetD8Async, (CUdeviceptr)call->output, 0xFF, call->bytes, world->stream);
  if (!call->norm) return;
  RIG_CU(MemsetD8Async, (CUdeviceptr)call->residual_out, 0xFF, call->bytes, world->stream);
}

bool bench_verify(const bench_call *call, const void *result, bool exchanged) {
  bench_verify_args args = {.call = *call,
                            .result = result,
                            .first_rank = exchanged ? 0 : world->rank,
                            .ranks = exchanged ? world->size : 1,
                            .wrong = wrong};
  unsigned rows = call->tokens < MAX_VERIFIED_ROWS ? (unsigned)call->tokens : MAX_VERIFIED_ROWS;
  uint32_t count = 0;
  RIG_CU(MemsetD8Async, (CUdeviceptr)wrong, 0, sizeof *wrong, world->stream);
  rig_launch(verify, rows, THREADS, &args, false, world->stream);
  rig_download(&count, wrong, sizeof count, world->stream);
  return rig_max(world->rig, count) == 0;
}

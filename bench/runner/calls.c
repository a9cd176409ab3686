#include "bench/runner/calls.h"

#include "bench/contenders/world.h"
#include "bench/kernels/tensors.h"
#include "support/reference/reference.h"

bench_call bench_alloc_call(const bench_world *world, const bench_limits *limits) {
  size_t bytes = world->max_bytes;
  bench_call call = {.input = gpu_alloc(bytes),
                     .output = gpu_alloc(bytes),
                     .residual = gpu_alloc(bytes),
                     .residual_out = gpu_alloc(bytes),
                     .weight = gpu_alloc(limits->hidden * sizeof(float))};
  if (limits->quantised) {
    call.quant =
        (bench_quant){.scale = gpu_alloc(sizeof(float)),
                      .codes = gpu_alloc(limits->tokens * limits->hidden),
                      .scales = gpu_alloc(bench_max_scales_bytes(limits->tokens, limits->hidden))};
  }
  if (limits->experts) {
    size_t terms = BENCH_TOP_K * limits->tokens;
    call.moe = (bench_moe){.rows = gpu_alloc(BENCH_TOP_K * bytes),
                           .indices = gpu_alloc(terms * sizeof(int32_t)),
                           .weights = gpu_alloc(terms * sizeof(float)),
                           .shared = gpu_alloc(bytes)};
  }
  return call;
}

void bench_fill_inputs(const bench_world *world, const bench_limits *limits,
                       const bench_call *call) {
  size_t elements = limits->tokens * limits->hidden;
  bench_fill(call->dtype, call->input, elements, (uint32_t)world->rank);
  bench_fill(call->dtype, call->residual, elements, BENCH_RESIDUAL_SEED);
  bench_fill(call->dtype, call->weight, limits->hidden, BENCH_WEIGHT_SEED);
  if (!limits->experts) return;
  bench_fill(call->dtype, call->moe.rows, BENCH_TOP_K * elements, (uint32_t)world->rank);
  bench_fill(call->dtype, call->moe.shared, elements, BENCH_SHARED_EXPERT_SEED);
  bench_fill(ALLSUM_FLOAT32, call->moe.weights, BENCH_TOP_K * limits->tokens, BENCH_ROUTER_SEED);
}

static size_t group_of(allsum_format format, size_t hidden) {
  if (format == ALLSUM_NVFP4) return 16;
  if (format != ALLSUM_FP8_PER_GROUP && format != ALLSUM_FP8_PER_GROUP_UE8M0) return 0;
  return hidden % 128 == 0 ? 128 : 64;
}

bool bench_shape_call(const bench_world *world, const bench_shape *shape, bench_call *call) {
  const bench_op *op = shape->op;
  call->op = *op;
  call->tokens = (size_t)shape->tokens;
  call->hidden = (size_t)shape->hidden;
  call->bytes = call->tokens * call->hidden * ref_element_bytes(shape->dtype);
  call->count = call->tokens * call->hidden / (bench_has_parts(op) ? (size_t)world->size : 1);
  call->quant.group = group_of(op->format, call->hidden);
  if (call->count == 0 || (call->quant.group && call->hidden % call->quant.group != 0))
    return false;

  if (op->format) {
    float scale = op->format == ALLSUM_NVFP4 ? 448 * 6 / BENCH_MAX_NORMED : BENCH_MAX_NORMED / 448;
    gpu_upload(call->quant.scale, &scale, sizeof scale, world->stream);
  }
  if (op->experts == BENCH_INDEXED_EXPERTS) bench_fill_indices(call);
  return true;
}

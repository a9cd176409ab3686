#include "bench/ops.h"

#include <string.h>

const bench_op bench_ops[] = {
    {.name = "all_reduce"},
    {"rmsnorm", .norm = true},
    {"rmsnorm_fp8", .norm = true, .format = ALLSUM_FP8_STATIC},
    {"rmsnorm_fp8_token", .norm = true, .format = ALLSUM_FP8_PER_TOKEN},
    {"rmsnorm_fp8_group", .norm = true, .format = ALLSUM_FP8_PER_GROUP},
    {"rmsnorm_fp8_ue8m0", .norm = true, .format = ALLSUM_FP8_PER_GROUP_UE8M0,
     .layout = ALLSUM_COLUMN_MAJOR},
    {"rmsnorm_nvfp4", .norm = true, .format = ALLSUM_NVFP4, .layout = ALLSUM_SWIZZLED_128X4},
    {"moe_finalize", .norm = true, .experts = BENCH_INDEXED_EXPERTS},
    {"moe_dense", .norm = true, .experts = BENCH_DENSE_EXPERTS},
    {"rmsnorm_sharded", .norm = true, .sharded = true, .baseline = "rmsnorm"},
    {"rmsnorm_sharded_fp8", .norm = true, .sharded = true, .format = ALLSUM_FP8_STATIC,
     .baseline = "rmsnorm_fp8"},
    {"all_reduce_fp8_wire", .compression = ALLSUM_COMPRESS_FP8, .baseline = "all_reduce"},
    {"all_gather", .collective = BENCH_ALL_GATHER},
    {"reduce_scatter", .collective = BENCH_REDUCE_SCATTER},
    {"broadcast", .collective = BENCH_BROADCAST},
    {"reduce", .collective = BENCH_REDUCE},
    {"all_to_all", .collective = BENCH_ALL_TO_ALL},
    {"gather", .collective = BENCH_GATHER},
    {"scatter", .collective = BENCH_SCATTER},
    {"barrier", .collective = BENCH_BARRIER},
};

const bench_op *bench_find_op(const char *name) {
  for (const bench_op *op = bench_ops; op < bench_ops + BENCH_OPS; op++) {
    if (strcmp(op->name, name) == 0) return op;
  }
  return NULL;
}

bool bench_is_basic(const bench_op *op) {
  return op->collective == BENCH_ALL_REDUCE && !op->experts && !op->compression && !op->format &&
         !op->sharded;
}

bool bench_can_unfuse(const bench_op *op) { return (op->format || op->experts) && !op->sharded; }

bool bench_has_parts(const bench_op *op) {
  return op->collective == BENCH_ALL_GATHER || op->collective == BENCH_REDUCE_SCATTER ||
         op->collective == BENCH_ALL_TO_ALL || op->collective == BENCH_GATHER ||
         op->collective == BENCH_SCATTER;
}

// Bad quantisation, MoE, sharding and compression are refused by name, before any launch.
#include <math.h>

#include "tests/harness/harness.h"

static const trial_spec usual = {
    .dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .tokens = 6, .hidden = 256};

static trial *quantised(job_rank *self, allsum_comm *comm, trial_quant quant) {
  trial_spec spec = usual;
  spec.quant = quant;
  return trial_new(comm, self->stream, spec);
}

static void check_groups(job_rank *self, allsum_comm *comm) {
  trial *t = quantised(self, comm, (trial_quant){ALLSUM_FP8_PER_GROUP, .group = 64});
  CHECK_REFUSED(c.quant.struct_size = 0, "ALLSUM_QUANT_INIT");
  CHECK_REFUSED(c.quant.format = (allsum_format)0, "format is 0");
  CHECK_REFUSED(c.quant.format = (allsum_format)6, "format is 6");
  CHECK_REFUSED(c.quant.layout = (allsum_layout)3, "layout is 3");
  CHECK_REFUSED(c.quant.layout = ALLSUM_SWIZZLED_128X4, "layout is 2");
  CHECK_REFUSED(c.quant.group = 0, "group is 0");
  CHECK_REFUSED(c.quant.group = 16, "group is 16");
  CHECK_REFUSED(c.quant.group = 256, "group is 256");
  CHECK_REFUSED(c.args.hidden = 224, "hidden is 224");
  CHECK_REFUSED(c.quant.codes = NULL, "codes is NULL");
  CHECK_REFUSED(c.quant.scales = NULL, "scales is NULL");
  CHECK_REFUSED(c.quant.scales = (char *)c.quant.scales + 2, "scales is 0x");
  CHECK_REFUSED(c.quant.codes_stride = 255, "codes_stride is 255");
  CHECK_REFUSED(c.quant.scales_stride = 3, "scales_stride is 3");
  CHECK_REFUSED((c.quant.layout = ALLSUM_COLUMN_MAJOR, c.quant.scales_stride = 5),
                "scales_stride is 5");
  CHECK_REFUSED(c.quant.codes_stride = SIZE_MAX / 2, "beyond the limit");
  CHECK_REFUSED(c.quant.scales_stride = SIZE_MAX / 2, "beyond the limit");
  CHECK_REFUSED(c.quant.codes = (void *)c.args.input, "overlaps");
  CHECK_REFUSED(c.quant.codes = c.args.output, "overlaps");
  CHECK_REFUSED(c.quant.scales = (char *)c.quant.codes + 256, "overlaps");
  CHECK_REFUSED(c.quant.scales = (void *)c.norm.weight, "overlaps");
  CHECK_REFUSED((c.norm.quant = NULL, c.args.output = NULL), "output is NULL");
  check_untouched_and_usable(self, t);
}

static void check_other_formats(job_rank *self, allsum_comm *comm) {
  trial *t = quantised(self, comm, (trial_quant){.format = ALLSUM_FP8_STATIC});
  CHECK_REFUSED(c.quant.scale = NULL, "scale is NULL");
  CHECK_REFUSED(c.quant.scale = (const float *)((uintptr_t)c.quant.scale + 2), "scale is 0x");
  CHECK_REFUSED(c.quant.scale = c.quant.codes, "overlaps");
  CHECK_REFUSED(c.quant.group = 32, "group is 32");
  CHECK_REFUSED(c.quant.scales_stride = 8, "scales_stride is 8");
  CHECK_REFUSED(c.args.tokens = (size_t)1 << 31, "tokens is 2147483648");
  CHECK_REFUSED(c.quant.layout = ALLSUM_COLUMN_MAJOR, "layout is 1");
  check_untouched_and_usable(self, t);

  t = quantised(self, comm, (trial_quant){.format = ALLSUM_FP8_PER_TOKEN});
  CHECK_REFUSED(c.quant.scales = NULL, "scales is NULL");
  CHECK_REFUSED(c.quant.layout = ALLSUM_COLUMN_MAJOR, "layout is 1");
  check_untouched_and_usable(self, t);

  t = quantised(self, comm, (trial_quant){.format = ALLSUM_NVFP4, .layout = ALLSUM_SWIZZLED_128X4});
  CHECK_REFUSED(c.quant.scale = NULL, "scale is NULL");
  CHECK_REFUSED(c.quant.group = 16, "group is 16");
  CHECK_REFUSED(c.quant.scales_stride = 16, "scales_stride is 16");
  CHECK_REFUSED(c.args.hidden = 248, "hidden is 248");
  CHECK_REFUSED(c.quant.codes_stride = 127, "codes_stride is 127");
  CHECK_REFUSED(c.quant.scales = (char *)c.quant.scales + 1, "scales is 0x");
  // Only the zeroed padding of the last tile reaches that far.
  CHECK_REFUSED(c.quant.codes = (char *)c.quant.scales + 128 * 16 - 4, "overlaps");
  check_untouched_and_usable(self, t);
}

static void check_moe(job_rank *self, allsum_comm *comm) {
  trial_spec spec = usual;
  spec.moe = (trial_moe){.top_k = 2, .weighting = WEIGHTED_IN_FP32, .has_shared = true};
  trial *t = trial_new(comm, self->stream, spec);
  CHECK_REFUSED(c.moe.struct_size = 0, "ALLSUM_MOE_INIT");
  CHECK_REFUSED(c.moe.flags = 2, "unknown bits 0x2");
  CHECK_REFUSED(c.moe.routed_scale = INFINITY, "routed_scale is inf");
  CHECK_REFUSED(c.moe.rows = (size_t)1 << 31, "rows is 2147483648");
  CHECK_REFUSED(c.args.tokens = (size_t)1 << 30, "times moe->top_k");
  CHECK_REFUSED(c.moe.top_k = 0, "top_k is 0");
  CHECK_REFUSED(c.moe.top_k = 65537, "top_k is 65537");
  CHECK_REFUSED(c.moe.indices = (const int32_t *)((uintptr_t)c.moe.indices + 2), "indices is 0x");
  CHECK_REFUSED(c.moe.weights = (const char *)c.moe.weights + 2, "weights is 0x");
  CHECK_REFUSED(c.moe.shared_stride = 255, "shared_stride is 255");
  CHECK_REFUSED(c.args.flags = ALLSUM_ZERO_COPY, "moe takes no zero copy");
  CHECK_REFUSED((c.spec.fusion = PLAIN, c.args.hidden = 32776), "hidden is 32776");
  CHECK_REFUSED(c.args.output = (void *)c.args.input, "overlaps input");
  CHECK_REFUSED(c.norm.residual_out = (void *)c.args.input, "overlaps input");
  CHECK_REFUSED(c.args.output = (char *)c.moe.shared + 16, "shared");
  CHECK_REFUSED(c.moe.indices = c.args.output, "indices");
  CHECK_REFUSED(c.moe.weights = c.args.output, "weights");
  CHECK_ERROR(allsum_all_gather_rows(comm, &t->args, self->stream), ALLSUM_ERROR_ARGUMENT, "moe");
  check_untouched_and_usable(self, t);
}

static void check_sharding(job_rank *self, allsum_comm *comm) {
  trial_spec spec = usual;
  for (spec.sharding = SHARDED; spec.sharding <= SCATTERED; spec.sharding++) {
    trial *t = trial_new(comm, self->stream, spec);
    char *rows_of_the_other = (char *)t->args.input + (self->rank == 0 ? 3 * 512 : 0);
    CHECK_REFUSED(c.args.compression = ALLSUM_COMPRESS_FP8, "compression");
    CHECK_REFUSED(c.norm.residual_out = rows_of_the_other, "overlaps input");
    CHECK_REFUSED(c.args.output = NULL, "output is NULL");
    CHECK_REFUSED(c.args.op = ALLSUM_MAX, "needs op ALLSUM_SUM");
    check_untouched_and_usable(self, t);
  }
}

static void check_compression(job_rank *self, allsum_comm *comm) {
  trial_spec spec = usual;
  spec.fusion = PLAIN;
  spec.compression = ALLSUM_COMPRESS_FP8;
  trial *t = trial_new(comm, self->stream, spec);
  CHECK_REFUSED(c.args.compression = (allsum_compression)3, "compression is 3");
  CHECK_REFUSED(c.args.compression = ALLSUM_COMPRESS_BF16, "needs dtype ALLSUM_FLOAT32");
  CHECK_REFUSED(c.args.op = ALLSUM_MAX, "compression");
  CHECK_REFUSED((c.args.dtype = ALLSUM_INT32, c.args.hidden = 128), "compression");
  CHECK_ERROR(allsum_broadcast(comm, &t->args, self->stream), ALLSUM_ERROR_ARGUMENT, "compression");
  check_untouched_and_usable(self, t);
}

COMM_TEST(arguments, bad_fusions_are_named, 2) {
  check_groups(self, comm);
  check_other_formats(self, comm);
  check_moe(self, comm);
  check_sharding(self, comm);
  check_compression(self, comm);
}

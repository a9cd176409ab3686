// The kernels of the fused all-reduces.
#include "python/native/kernels.h"
#include "python/native/options.h"
#include "python/native/shapes.h"

// clang-format off
enum {
  OUTPUT, RESIDUAL_OUT, CODES, SCALES, INPUT, GROUP, OPTIONS,
  RESIDUAL, WEIGHT, EPS, BIAS, PRE_WEIGHT, WEIGHT_OFFSET, PRE_NORM, SHARDED,
  FORMAT, LAYOUT, GROUP_SIZE, SCALE,
  NORM_EXPERTS,
};
// clang-format on
enum { TOP_K, INDICES, EXPERT_WEIGHTS, SHARED, ROUTED_SCALE };  // counted from the first of them
enum { MOE_OUTPUT, MOE_INPUT, MOE_GROUP, MOE_OPTIONS, MOE_EXPERTS };

#define EXPERT_KINDS "NOOON"
#define NORM_KINDS \
  "OOOOTSN"        \
  "OONOONNN"       \
  "SSNO" EXPERT_KINDS
#define MOE_KINDS "TTSN" EXPERT_KINDS

enum { NVFP4_GROUP = 16, SCALES_PER_WORD = 4, SWIZZLE_ROWS = 128 };

static const char *const formats[] = {
    "none", "fp8_static", "fp8_per_token", "fp8_per_group", "fp8_per_group_ue8m0", "nvfp4", NULL};
static const char *const layouts[] = {"row_major", "column_major", "swizzled_128x4", NULL};

typedef struct {
  op_call call;
  op_tensor input;
  allsum_args args;
  allsum_moe moe;
  allsum_norm norm;
  allsum_quant quant;
} fusion;

static size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

static bool flag_at(const op_call *call, int index) { return call->stack[index].integer & 1; }

static void begin_fusion(fusion *f, int input, int options) {
  f->args = (allsum_args)ALLSUM_ARGS_INIT;
  f->input = tensor_at(&f->call, input, "input");
  if (f->input.dtype > ALLSUM_FLOAT32) {
    refuse(&f->call, "input must be float16, bfloat16 or float32");
  }
  read_options(&f->call, options, &f->args);
  f->args.dtype = f->input.dtype;
  f->args.hidden = f->input.width;
  f->args.tokens = f->input.width ? f->input.count / f->input.width : 0;
  op_rows rows = rows_of(&f->call, &f->input, f->args.tokens, f->args.hidden, READ);
  f->args.input = rows.data;
  f->args.input_stride = rows.stride;
}

// A tensor that has a row for each of the input's must arrange them as the input does.
static op_rows arranged_rows(fusion *f, const op_tensor *tensor, size_t rows, size_t width,
                             op_access access) {
  op_rows result = rows_of(&f->call, tensor, rows, width, access);
  if (f->args.moe || rows != f->args.tokens) {
    require_matrix(&f->call, tensor, rows, width);
  } else {
    op_shape expected = shape_of(&f->input);
    expected.width = width;
    require_shape(&f->call, tensor, expected);
  }
  return result;
}

// A tensor of `rows` rows like the input's.
static op_rows rows_at(fusion *f, int index, const char *name, size_t rows, op_access access) {
  op_tensor tensor = tensor_at(&f->call, index, name);
  require_dtype(&f->call, &tensor, &f->input);
  return arranged_rows(f, &tensor, rows, f->args.hidden, access);
}

static void describe_output(fusion *f, int index, size_t rows) {
  op_rows output = rows_at(f, index, "output", rows, WRITTEN);
  f->args.output = output.data;
  f->args.output_stride = output.stride;
}

static bool is_fp32_weight(fusion *f, const op_tensor *weight) {
  if (weight->dtype == ALLSUM_FLOAT32) return true;
  if (weight->handle && weight->dtype != f->input.dtype) {
    refuse(&f->call, "%s must be float32 or have the dtype of input", weight->name);
  }
  return false;
}

// Until here `tokens` has counted the rows of the input, which are now the experts'.
static void describe_experts(fusion *f, int first) {
  op_call *call = &f->call;
  int64_t top_k = call->stack[first + TOP_K].integer;
  op_tensor indices = tensor_at(call, first + INDICES, "indices");
  op_tensor weights = tensor_at(call, first + EXPERT_WEIGHTS, "expert_weights");
  size_t terms = indices.handle ? indices.count : f->args.tokens;
  if (top_k < 1 || terms % (size_t)top_k) {
    refuse(call, "top_k is %ld, which does not divide the %zu terms", (long)top_k, terms);
    return;
  }
  if (indices.handle && indices.dtype != ALLSUM_INT32) refuse(call, "indices must be int32");
  f->moe = (allsum_moe)ALLSUM_MOE_INIT;
  f->moe.top_k = (size_t)top_k;
  f->moe.rows = f->args.tokens;
  f->args.tokens = terms / f->moe.top_k;
  f->moe.routed_scale = (float)call->stack[first + ROUTED_SCALE].real;
  f->moe.flags = is_fp32_weight(f, &weights) ? ALLSUM_MOE_FP32_WEIGHTS : 0;
  f->moe.indices = vector_of(call, &indices, terms);
  f->moe.weights = vector_of(call, &weights, terms);
  if (indices.handle) {
    require_matrix(call, &indices, f->args.tokens, f->moe.top_k);
    require_matrix(call, &weights, f->args.tokens, f->moe.top_k);
  } else {
    int64_t by_expert[] = {top_k, (int64_t)f->args.tokens};
    require_shape(call, &f->input, (op_shape){2, by_expert, f->args.hidden});
    require_matrix(call, &weights, f->moe.top_k, f->args.tokens);
  }
  f->args.moe = &f->moe;
  op_rows shared = rows_at(f, first + SHARED, "shared", f->args.tokens, READ);
  f->moe.shared = shared.data;
  f->moe.shared_stride = shared.stride;
}

static void describe_column_major_scales(fusion *f, const op_tensor *scales, size_t rows,
                                         size_t words) {
  if (scales->dim != 2 || scales->element_bytes != sizeof(float) ||
      (size_t)scales->sizes[0] != rows || scales->width != words ||
      (rows > 1 && scales->strides[0] != 1) || (words > 1 && (size_t)scales->strides[1] < rows)) {
    refuse(&f->call, "scales must be a column-major %zu x %zu tensor of 4-byte elements", rows,
           words);
    return;
  }
  f->quant.scales = scales->data;
  f->quant.scales_stride = words > 1 ? (size_t)scales->strides[1] : rows;
}

static void describe_scales(fusion *f, size_t rows) {
  allsum_quant *quant = &f->quant;
  op_tensor scales = tensor_at(&f->call, SCALES, "scales");
  size_t group = quant->format == ALLSUM_NVFP4           ? NVFP4_GROUP
                 : quant->format == ALLSUM_FP8_PER_TOKEN ? f->args.hidden
                                                         : quant->group;
  if (quant->format == ALLSUM_FP8_STATIC || group == 0) return;  // the library refuses the latter
  size_t groups = f->args.hidden / group;
  bool are_bytes = quant->format > ALLSUM_FP8_PER_GROUP;
  size_t padded = are_bytes ? round_up(groups, SCALES_PER_WORD) : groups;
  if (quant->layout == ALLSUM_COLUMN_MAJOR) {
    describe_column_major_scales(f, &scales, rows, are_bytes ? padded / SCALES_PER_WORD : groups);
    return;
  }
  if (are_bytes ? scales.element_bytes != 1 : scales.dtype != ALLSUM_FLOAT32) {
    refuse(&f->call, "scales must be a tensor of %s", are_bytes ? "bytes" : "float32");
  }
  size_t count =
      quant->layout == ALLSUM_ROW_MAJOR ? rows * groups : round_up(rows, SWIZZLE_ROWS) * padded;
  quant->scales = rows_of(&f->call, &scales, 1, count, WRITTEN).data;
  if (quant->layout == ALLSUM_ROW_MAJOR) require_matrix(&f->call, &scales, rows, groups);
}

static void describe_quant(fusion *f, size_t rows) {
  op_call *call = &f->call;
  allsum_quant *quant = &f->quant;
  *quant = (allsum_quant)ALLSUM_QUANT_INIT;
  quant->format = (allsum_format)choice_at(call, FORMAT, "format", formats);
  op_tensor codes = tensor_at(call, CODES, "codes");
  if (!quant->format) {
    if (codes.handle) refuse(call, "codes is given, but no format");
    return;
  }
  quant->layout = (allsum_layout)choice_at(call, LAYOUT, "layout", layouts);
  quant->group = (size_t)call->stack[GROUP_SIZE].integer;
  op_tensor scale = tensor_at(call, SCALE, "scale");
  if (scale.handle && scale.dtype != ALLSUM_FLOAT32) refuse(call, "scale must be float32");
  quant->scale = vector_of(call, &scale, 1);
  if (codes.element_bytes != 1) refuse(call, "codes must be a tensor of one-byte elements");
  size_t row_bytes = f->args.hidden / (quant->format == ALLSUM_NVFP4 ? 2 : 1);
  op_rows target = arranged_rows(f, &codes, rows, row_bytes, WRITTEN);
  quant->codes = target.data;
  quant->codes_stride = target.stride;
  describe_scales(f, rows);
  f->norm.quant = quant;
}

static void describe_norm(fusion *f, size_t residual_rows) {
  op_call *call = &f->call;
  allsum_norm *norm = &f->norm;
  op_tensor weight = tensor_at(call, WEIGHT, "weight");
  op_tensor pre_weight = tensor_at(call, PRE_WEIGHT, "pre_weight");
  if (weight.handle) require_dtype(call, &pre_weight, &weight);
  if (is_fp32_weight(f, weight.handle ? &weight : &pre_weight)) {
    norm->flags |= ALLSUM_NORM_FP32_WEIGHTS;
  }
  if (flag_at(call, PRE_NORM) || pre_weight.handle) norm->flags |= ALLSUM_NORM_PRE;
  norm->eps = (float)call->stack[EPS].real;
  norm->weight_offset = (float)call->stack[WEIGHT_OFFSET].real;
  norm->weight = vector_of(call, &weight, f->args.hidden);
  norm->pre_weight = vector_of(call, &pre_weight, f->args.hidden);
  norm->bias = rows_at(f, BIAS, "bias", 1, READ).data;
  op_rows residual = rows_at(f, RESIDUAL, "residual", residual_rows, READ);
  op_rows residual_out = rows_at(f, RESIDUAL_OUT, "residual_out", residual_rows, WRITTEN);
  norm->residual = residual.data;
  norm->residual_stride = residual.stride;
  norm->residual_out = residual_out.data;
  norm->residual_out_stride = residual_out.stride;
}

static bool has_experts(const op_call *call) {
  const torch_value *experts = call->stack + NORM_EXPERTS;
  return experts[TOP_K].integer || experts[INDICES].optional || experts[EXPERT_WEIGHTS].optional ||
         experts[SHARED].optional;
}

static void run_norm(torch_value *stack, const char *name, bool scatters) {
  fusion f;
  op_call *call = &f.call;
  begin_call(call, name, NORM_KINDS, stack, GROUP);
  begin_fusion(&f, INPUT, OPTIONS);
  if (has_experts(call)) describe_experts(&f, NORM_EXPERTS);
  bool is_sharded = !scatters && flag_at(call, SHARDED);
  size_t owned = allsum_owned_rows(f.args.tokens, call->group.rank, call->group.size).count;
  size_t output_rows = scatters ? owned : f.args.tokens;
  f.norm = (allsum_norm)ALLSUM_NORM_INIT;
  f.norm.flags = is_sharded ? ALLSUM_NORM_SHARDED : 0;
  describe_norm(&f, is_sharded ? owned : output_rows);
  describe_output(&f, OUTPUT, output_rows);
  describe_quant(&f, output_rows);
  allsum_status status = ALLSUM_OK;
  if (!call->failed) {
    status = (scatters ? allsum_reduce_scatter_norm : allsum_all_reduce_norm)(
        call->group.comm, &f.args, &f.norm, call->stream);
  }
  end_call(call, status);
}

static void run_moe(torch_value *stack, const char *name, const char *kinds) {
  fusion f;
  op_call *call = &f.call;
  begin_call(call, name, kinds, stack, MOE_GROUP);
  begin_fusion(&f, MOE_INPUT, MOE_OPTIONS);
  describe_experts(&f, MOE_EXPERTS);
  describe_output(&f, MOE_OUTPUT, f.args.tokens);
  end_call(call,
           call->failed ? ALLSUM_OK : allsum_all_reduce(call->group.comm, &f.args, call->stream));
}

DEFINE_KERNEL(all_reduce_norm, run_norm, false)
DEFINE_KERNEL(reduce_scatter_norm, run_norm, true)
DEFINE_KERNEL(moe_all_reduce, run_moe, MOE_KINDS)

const named_kernel fusion_kernels[] = {
    KERNEL(all_reduce_norm), KERNEL(reduce_scatter_norm), KERNEL(moe_all_reduce), {NULL, NULL}};

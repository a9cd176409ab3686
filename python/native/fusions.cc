// The kernels of the fused all-reduces.
#include "csrc/base/arithmetic.h"
#include "python/native/shapes.h"

namespace allsum {
namespace {

constexpr size_t kNvfp4Group = 16, kScalesPerWord = 4, kSwizzleRows = 128;

// The library's arguments for one fused call, which the methods fill in step by step.
struct Fusion {
  Call &call;
  Operand input;
  allsum_args args{};
  allsum_moe moe = ALLSUM_MOE_INIT;
  allsum_norm norm = ALLSUM_NORM_INIT;
  allsum_quant quant = ALLSUM_QUANT_INIT;

  Fusion(Call &current, const Tensor &tensor, int64_t options)
      : call(current), input(call.operand("input", tensor)) {
    if (input.dtype > ALLSUM_FLOAT32) refuse("input must be float16, bfloat16 or float32");
    args = args_with(options);
    args.dtype = input.dtype;
    args.hidden = input.width;
    args.tokens = input.width ? input.count / input.width : 0;
    Rows rows = call.rows(input, args.tokens, args.hidden, kRead);
    args.input = rows.data;
    args.input_stride = rows.stride;
  }

  // A tensor that has a row for each of the input's must arrange them as the input does.
  Rows arranged_rows(const Operand &operand, size_t count, size_t width, Access access) {
    Rows rows = call.rows(operand, count, width, access);
    if (args.moe || count != args.tokens) {
      require_matrix(operand, count, width);
    } else {
      require_shape(operand, {shape_of(input).leading, width});
    }
    return rows;
  }

  // `count` rows with the input's width and dtype.
  Rows rows_like_input(const char *name, const OptionalTensor &tensor, size_t count,
                       Access access) {
    Operand operand = call.operand(name, tensor);
    require_dtype(operand, input);
    return arranged_rows(operand, count, args.hidden, access);
  }

  bool is_fp32(const Operand &weight) const {
    if (weight && weight.dtype != ALLSUM_FLOAT32 && weight.dtype != input.dtype) {
      refuse(weight.name, " must be float32 or have the dtype of input");
    }
    return weight.dtype == ALLSUM_FLOAT32;
  }

  void set_output(const OptionalTensor &output, size_t count) {
    Rows rows = rows_like_input("output", output, count, kWritten);
    args.output = rows.data;
    args.output_stride = rows.stride;
  }

  // Until here `tokens` has counted the rows of the input, which are now the experts'.
  void set_experts(int64_t top_k, const OptionalTensor &index_tensor,
                   const OptionalTensor &weight_tensor, const OptionalTensor &shared,
                   double routed_scale) {
    Operand indices = call.operand("indices", index_tensor);
    Operand weights = call.operand("expert_weights", weight_tensor);
    size_t terms = indices ? indices.count : args.tokens;
    if (top_k < 1 || terms % top_k) {
      refuse("top_k is ", top_k, ", which does not divide the ", terms, " terms");
    }
    if (indices && indices.dtype != ALLSUM_INT32) refuse("indices must be int32");
    moe.top_k = top_k;
    moe.rows = args.tokens;
    args.tokens = terms / top_k;
    moe.routed_scale = float(routed_scale);
    if (is_fp32(weights)) moe.flags = ALLSUM_MOE_FP32_WEIGHTS;
    moe.indices = static_cast<const int32_t *>(call.vector(indices, terms));
    moe.weights = call.vector(weights, terms);
    if (indices) {
      require_matrix(indices, args.tokens, top_k);
      require_matrix(weights, args.tokens, top_k);
    } else {
      require_shape(input, {{top_k, int64_t(args.tokens)}, args.hidden});
      require_matrix(weights, top_k, args.tokens);
    }
    args.moe = &moe;
    Rows rows = rows_like_input("shared", shared, args.tokens, kRead);
    moe.shared = rows.data;
    moe.shared_stride = rows.stride;
  }

  void set_weights(const OptionalTensor &weight_tensor, const OptionalTensor &pre_weight_tensor,
                   const OptionalTensor &bias) {
    Operand weight = call.operand("weight", weight_tensor);
    Operand pre_weight = call.operand("pre_weight", pre_weight_tensor);
    if (weight) require_dtype(pre_weight, weight);
    if (is_fp32(weight ? weight : pre_weight)) norm.flags |= ALLSUM_NORM_FP32_WEIGHTS;
    norm.weight = call.vector(weight, args.hidden);
    norm.pre_weight = call.vector(pre_weight, args.hidden);
    norm.bias = rows_like_input("bias", bias, 1, kRead).data;
  }

  void set_residuals(const OptionalTensor &residual, const OptionalTensor &out, size_t count) {
    Rows source = rows_like_input("residual", residual, count, kRead);
    Rows target = rows_like_input("residual_out", out, count, kWritten);
    norm.residual = source.data;
    norm.residual_stride = source.stride;
    norm.residual_out = target.data;
    norm.residual_out_stride = target.stride;
  }

  void set_column_major_scales(const Operand &scales, size_t rows, size_t words) {
    if (scales.sizes.size() != 2 || scales.element_bytes != sizeof(float) ||
        size_t(scales.sizes[0]) != rows || scales.width != words ||
        (rows > 1 && scales.strides[0] != 1) || (words > 1 && size_t(scales.strides[1]) < rows)) {
      refuse("scales must be a column-major ", rows, " x ", words, " tensor of 4-byte elements");
    }
    quant.scales = scales.data;
    quant.scales_stride = words > 1 ? scales.strides[1] : rows;
  }

  void set_scales(const Operand &scales, size_t rows) {
    size_t group = quant.format == ALLSUM_NVFP4           ? kNvfp4Group
                   : quant.format == ALLSUM_FP8_PER_TOKEN ? args.hidden
                                                          : quant.group;
    if (quant.format == ALLSUM_FP8_STATIC || group == 0) return;  // the library refuses the latter
    size_t groups = args.hidden / group;
    bool are_bytes = quant.format > ALLSUM_FP8_PER_GROUP;
    size_t padded = are_bytes ? ROUND_UP(groups, kScalesPerWord) : groups;
    if (quant.layout == ALLSUM_COLUMN_MAJOR) {
      return set_column_major_scales(scales, rows, are_bytes ? padded / kScalesPerWord : groups);
    }
    if (are_bytes ? scales.element_bytes != 1 : scales.dtype != ALLSUM_FLOAT32) {
      refuse("scales must be a tensor of ", are_bytes ? "bytes" : "float32");
    }
    bool is_row_major = quant.layout == ALLSUM_ROW_MAJOR;
    size_t count = is_row_major ? rows * groups : ROUND_UP(rows, kSwizzleRows) * padded;
    quant.scales = call.rows(scales, 1, count, kWritten).data;
    if (is_row_major) require_matrix(scales, rows, groups);
  }

  void set_quant(std::string_view format, std::string_view layout, int64_t group_size,
                 const OptionalTensor &scale_tensor, const OptionalTensor &code_tensor,
                 const OptionalTensor &scales, size_t rows) {
    quant.format = allsum_format(choose(
        "format", format,
        {"none", "fp8_static", "fp8_per_token", "fp8_per_group", "fp8_per_group_ue8m0", "nvfp4"}));
    Operand codes = call.operand("codes", code_tensor);
    if (format == "none") {
      if (codes) refuse("codes is given, but no format");
      return;
    }
    quant.layout =
        allsum_layout(choose("layout", layout, {"row_major", "column_major", "swizzled_128x4"}));
    quant.group = group_size;
    Operand scale = call.operand("scale", scale_tensor);
    if (scale && scale.dtype != ALLSUM_FLOAT32) refuse("scale must be float32");
    quant.scale = static_cast<const float *>(call.vector(scale, 1));
    if (codes.element_bytes != 1) refuse("codes must be a tensor of one-byte elements");
    size_t row_bytes = args.hidden / (quant.format == ALLSUM_NVFP4 ? 2 : 1);
    Rows target = arranged_rows(codes, rows, row_bytes, kWritten);
    quant.codes = target.data;
    quant.codes_stride = target.stride;
    set_scales(call.operand("scales", scales), rows);
    norm.quant = &quant;
  }
};

template <bool Scatters>
void norm_out(const OptionalTensor &output, const OptionalTensor &residual_out,
              const OptionalTensor &codes, const OptionalTensor &scales, const Tensor &input,
              const std::string &group, int64_t options, const OptionalTensor &residual,
              const OptionalTensor &weight, double eps, const OptionalTensor &bias,
              const OptionalTensor &pre_weight, double weight_offset, bool pre_norm, bool sharded,
              const std::string &format, const std::string &layout, int64_t group_size,
              const OptionalTensor &scale, int64_t top_k, const OptionalTensor &indices,
              const OptionalTensor &expert_weights, const OptionalTensor &shared,
              double routed_scale) {
  Call::run(Scatters ? "reduce_scatter_norm" : "all_reduce_norm", group, [&](Call &call) {
    Fusion fusion(call, input, options);
    if (top_k || indices || expert_weights || shared) {
      fusion.set_experts(top_k, indices, expert_weights, shared, routed_scale);
    }
    size_t owned = allsum_owned_rows(fusion.args.tokens, call.group.rank, call.group.size).count;
    size_t output_rows = Scatters ? owned : fusion.args.tokens;
    if (sharded && !Scatters) fusion.norm.flags |= ALLSUM_NORM_SHARDED;
    if (pre_norm || pre_weight) fusion.norm.flags |= ALLSUM_NORM_PRE;
    fusion.norm.eps = float(eps);
    fusion.norm.weight_offset = float(weight_offset);
    fusion.set_weights(weight, pre_weight, bias);
    fusion.set_residuals(residual, residual_out, sharded ? owned : output_rows);
    fusion.set_output(output, output_rows);
    fusion.set_quant(format, layout, group_size, scale, codes, scales, output_rows);
    auto launch = Scatters ? allsum_reduce_scatter_norm : allsum_all_reduce_norm;
    return launch(call.group.comm, &fusion.args, &fusion.norm, call.stream);
  });
}

void moe_out(const Tensor &output, const Tensor &input, const std::string &group, int64_t options,
             int64_t top_k, const OptionalTensor &indices, const OptionalTensor &expert_weights,
             const OptionalTensor &shared, double routed_scale) {
  Call::run("moe_all_reduce", group, [&](Call &call) {
    Fusion fusion(call, input, options);
    fusion.set_experts(top_k, indices, expert_weights, shared, routed_scale);
    fusion.set_output(output, fusion.args.tokens);
    return allsum_all_reduce(call.group.comm, &fusion.args, call.stream);
  });
}

void implement(Library &library) {
  library.impl("all_reduce_norm_out", TORCH_BOX(&norm_out<false>));
  library.impl("reduce_scatter_norm_out", TORCH_BOX(&norm_out<true>));
  library.impl("moe_all_reduce_out", TORCH_BOX(&moe_out));
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(allsum, CUDA, library) { implement(library); }
STABLE_TORCH_LIBRARY_IMPL(allsum, CPU, library) { implement(library); }

}  // namespace allsum

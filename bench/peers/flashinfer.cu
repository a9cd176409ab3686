// TensorRT-LLM's kernels as FlashInfer ships them, through their own launchers, with fp32 sums.
#include <cooperative_groups.h>

#include <flashinfer/logging.h>

#include <array>
#include <vector>

#include "bench/peers/adapter.cuh"

namespace {

bench_world world;
bench_pdl current_pdl;

cudaError_t attribute_of_share(int *value, cudaDeviceAttr attribute, int device) {
  cudaError_t error = cudaDeviceGetAttribute(value, attribute, device);
  if (attribute == cudaDevAttrMultiProcessorCount) *value = world.sms;
  return error;
}

template <class Kernel, class... Arguments>
cudaError_t launch_if_resident(const cudaLaunchConfig_t *config, Kernel kernel,
                               Arguments... arguments) {
  int room = resident_blocks(world, kernel, config->blockDim.x, current_pdl);
  if (config->gridDim.x == 0 || int(config->gridDim.x) > room) return cudaErrorNotSupported;
  return cudaLaunchKernelEx(config, kernel, arguments...);
}

}  // namespace

// The MoE launchers would warn at each call of over 128 tokens.
#undef FLASHINFER_LOG_WARN
#define FLASHINFER_LOG_WARN(...)

// The launchers take the whole GPU for their own. These two show them the rank's share instead.
#define cudaDeviceGetAttribute attribute_of_share
#define cudaLaunchKernelEx launch_if_resident
#include <flashinfer/comm/trtllm_allreduce_fusion.cuh>
#include <flashinfer/comm/trtllm_moe_allreduce_fusion.cuh>
#undef cudaDeviceGetAttribute
#undef cudaLaunchKernelEx

namespace {

namespace trtllm = flashinfer::trtllm_allreduce_fusion;
namespace moe = flashinfer::trtllm_moe_allreduce_fusion;
using Pattern = trtllm::AllReduceFusionPattern;

enum { kOneShot, kTwoShot };
const char *const variants[] = {"one-shot", "two-shot", nullptr};

void **workspace;

__global__ void fill_with_negative_zero(float *words, size_t count) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    words[i] = __uint_as_float(0x80000000);
  }
}

// The workspace is a table of every rank's two-shot buffer, barrier flags and triple one-shot
// buffer, and then this rank's counters.
void open_flashinfer(const bench_world *opened, bench_call *) {
  world = *opened;
  const int ranks = world.size;
  const size_t one_shot_bytes = ranks * one_shot_max_bytes(world);
  std::vector<void *> table(3 * ranks + 1);
  world.share(&world, 2 * world.max_bytes, &table[0]);
  world.share(&world, trtllm::details::kBarrierFlagCount * ranks * sizeof(int), &table[ranks]);
  world.share(&world, 3 * one_shot_bytes, &table[2 * ranks]);
  launch(world, fill_with_negative_zero, world.sms, 1024, BENCH_PDL_OFF,
         static_cast<float *>(table[2 * ranks + world.rank]), 3 * one_shot_bytes / sizeof(float));

  const int counters[] = {0, 0, 0, int(one_shot_bytes), 0};
  table.back() = private_buffer(world, sizeof counters);
  upload(table.back(), counters, sizeof counters);
  workspace = static_cast<void **>(private_buffer(world, table.size() * sizeof(void *)));
  upload(workspace, table.data(), table.size() * sizeof(void *));
}

// The fields that all the launchers have.
template <class Params>
Params params_of(const bench_call &call) {
  Params params = {};
  params.nranks = world.size;
  params.rank = world.rank;
  params.size = int(call.tokens * call.hidden);
  params.hidden_dim = int(call.hidden);
  params.workspace = workspace;
  params.allreduce_in = call.input;
  params.allreduce_out = params.norm_out = call.output;
  params.residual_in = call.residual;
  params.residual_out = call.residual_out;
  params.rms_gamma = call.weight;
  params.rms_eps = BENCH_EPS;
  params.stream = world.stream;
  return params;
}

template <class Params>
bench_outcome run_launcher(cudaError_t (*launcher)(const Params &, bool), const Params &params,
                           bench_pdl pdl) {
  current_pdl = pdl;
  cudaError_t error = cudaErrorNotSupported;
  try {
    error = launcher(params, pdl != BENCH_PDL_OFF);
  } catch (const flashinfer::Error &) {  // its way to refuse a shape
  }
  if (error == cudaErrorNotSupported) return BENCH_UNSUPPORTED;
  check(error);
  return BENCH_DONE;
}

template <Pattern kPattern, class T, int kRanks>
bench_outcome run_pattern(const bench_call &call, int variant, bench_pdl pdl) {
  auto params = params_of<trtllm::AllReduceFusionParams<T>>(call);
  params.pattern = kPattern;
  params.use_oneshot = variant == kOneShot;
  params.trigger_completion_at_end = pdl != BENCH_PDL_EARLY;
  params.quant_out = call.quant.codes;
  params.scale_out = call.quant.scales;
  params.scale_factor = call.quant.scale;
  params.block_quant_group_size = int(call.quant.group);
  params.tma_aligned_mn = ROUND_UP(int(call.tokens), 4);
  return run_launcher(trtllm::allreduce_fusion_kernel_launcher<kPattern, T, kRanks, true>, params,
                      pdl);
}

template <class T, int kRanks>
bench_outcome run_quantised(const bench_call &call, int variant, bench_pdl pdl) {
  switch (call.op.format) {
    case ALLSUM_FP8_STATIC:
      return run_pattern<Pattern::kARResidualRMSNormFP8Quant, T, kRanks>(call, variant, pdl);
    case ALLSUM_FP8_PER_TOKEN:
      return run_pattern<Pattern::kARResidualRMSNormDynamicFP8Quant, T, kRanks>(call, variant, pdl);
    case ALLSUM_FP8_PER_GROUP_UE8M0:
      return run_pattern<Pattern::kARResidualRMSNormPerTokenGroupFP8PackedQuant, T, kRanks>(
          call, variant, pdl);
    default:  // it has no fp32 scales for groups, and its NVFP4 needs sm_100
      return BENCH_UNSUPPORTED;
  }
}

template <class T, int kRanks>
bench_outcome run_indexed_experts(const bench_call &call, bench_pdl pdl) {
  auto params = params_of<moe::MoeFinalizeAllReduceFusionParams<T>>(call);
  params.allreduce_in = call.moe.rows;
  params.top_k = BENCH_TOP_K;
  params.expanded_idx_to_permuted_idx = call.moe.indices;
  params.expert_scale_factor = call.moe.weights;
  params.shared_expert_output = call.moe.shared;
  return run_launcher(
      moe::moefinalize_allreduce_fusion_kernel_launcher<T, kRanks, /*ResidualOut=*/true,
                                                        /*NormOut=*/true, /*QuantOut=*/false,
                                                        float>,
      params, pdl);
}

template <class T, int kRanks>
bench_outcome run_dense_experts(const bench_call &call, bench_pdl pdl) {
  auto params = params_of<moe::MoeReductionAllReduceFusionParams<T>>(call);
  params.moe_reduction_active_experts_token_input = call.moe.rows;
  params.moe_reduction_device_num_experts = BENCH_TOP_K;
  params.moe_reduction_scale_input = call.moe.weights;
  params.moe_reduction_token_input = call.moe.shared;
  return run_launcher(
      moe::moereduction_allreduce_fusion_kernel_launcher<T, kRanks, /*AllReduceOut=*/false,
                                                         /*ResidualOut=*/true, /*NormOut=*/true,
                                                         /*QuantOut=*/false>,
      params, pdl);
}

template <class T, int kRanks>
bench_outcome run_experts(const bench_call &call, int variant, bench_pdl pdl) {
  // The launchers round a row up to whole warps, and the spare threads then work on the next row.
  bool whole_warps = call.hidden * sizeof(T) % (32 * 16) == 0;
  if (!whole_warps || variant != kOneShot || pdl == BENCH_PDL_EARLY) return BENCH_UNSUPPORTED;
  return call.op.experts == BENCH_DENSE_EXPERTS ? run_dense_experts<T, kRanks>(call, pdl)
                                                : run_indexed_experts<T, kRanks>(call, pdl);
}

template <class T, int kRanks>
bench_outcome run_typed(const bench_call &call, int variant, bench_pdl pdl) {
  if (!call.op.norm) return run_pattern<Pattern::kAllReduce, T, kRanks>(call, variant, pdl);
  if (!call.op.format && !call.op.experts) {
    return run_pattern<Pattern::kARResidualRMSNorm, T, kRanks>(call, variant, pdl);
  }
  if constexpr (std::is_same_v<T, nv_bfloat16>) {  // one type, to save compile time
    return call.op.experts ? run_experts<T, kRanks>(call, variant, pdl)
                           : run_quantised<T, kRanks>(call, variant, pdl);
  }
  return BENCH_UNSUPPORTED;
}

bench_outcome run(const bench_call *call, int variant, bench_pdl pdl) {
  if (variant == kOneShot && call->bytes > one_shot_max_bytes(world)) return BENCH_UNSUPPORTED;
  if (variant == kTwoShot && pdl == BENCH_PDL_EARLY) return BENCH_UNSUPPORTED;
  return specialise(world, *call, [&]<class T, int kRanks>() {
    return run_typed<T, kRanks>(*call, variant, pdl);
  });
}

}  // namespace

BENCH_EXPORT bench_flashinfer = {
    sizeof(bench_call), variants, open_flashinfer, run, nullptr, nullptr};

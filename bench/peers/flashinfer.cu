// TensorRT-LLM's kernels as FlashInfer ships them, through their own launcher, with fp32 sums.
#include <cooperative_groups.h>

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

// The launcher takes the whole GPU for its own. These two show it the rank's share instead.
#define cudaDeviceGetAttribute attribute_of_share
#define cudaLaunchKernelEx launch_if_resident
#include <flashinfer/comm/trtllm_allreduce_fusion.cuh>
#undef cudaDeviceGetAttribute
#undef cudaLaunchKernelEx

namespace {

namespace trtllm = flashinfer::trtllm_allreduce_fusion;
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

template <class T, int kRanks>
bench_outcome run_typed(const bench_call &call, int variant, bench_pdl pdl) {
  trtllm::AllReduceFusionParams<T> params = {};
  params.nranks = kRanks;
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
  params.use_oneshot = variant == kOneShot;
  params.stream = world.stream;
  params.pattern = call.norm ? Pattern::kARResidualRMSNorm : Pattern::kAllReduce;
  params.trigger_completion_at_end = pdl != BENCH_PDL_EARLY;
  auto launcher =
      call.norm
          ? trtllm::allreduce_fusion_kernel_launcher<Pattern::kARResidualRMSNorm, T, kRanks, true>
          : trtllm::allreduce_fusion_kernel_launcher<Pattern::kAllReduce, T, kRanks, true>;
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

bench_outcome run(const bench_call *call, int variant, bench_pdl pdl) {
  if (variant == kOneShot && call->bytes > one_shot_max_bytes(world)) return BENCH_UNSUPPORTED;
  if (variant == kTwoShot && pdl == BENCH_PDL_EARLY) return BENCH_UNSUPPORTED;
  return specialise(world, *call, [&]<class T, int kRanks>() {
    return run_typed<T, kRanks>(*call, variant, pdl);
  });
}

}  // namespace

BENCH_EXPORT bench_flashinfer = {variants, open_flashinfer, run, nullptr, nullptr};

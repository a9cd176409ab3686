// vLLM's kernels as FlashInfer ships them, reading a registered input as they do in a CUDA graph.
#include <algorithm>
#include <flashinfer/comm/vllm_custom_all_reduce.cuh>

#include "bench/peers/adapter.cuh"

namespace {

enum { kOneStage, kTwoStage };
const char *const variants[] = {"1-stage", "2-stage", nullptr};

constexpr int kThreads = 512;

bench_world world;
vllm::RankSignals signals;
vllm::RankData *inputs;

void open_vllm(const bench_world *opened, bench_call *call) {
  world = *opened;
  // Each rank's share of the sum lies behind its signals. The last share also takes the remainder.
  size_t share_bytes = world.max_bytes / world.size + 16 * world.size;
  void *all_signals[ALLSUM_MAX_RANKS] = {};
  world.share(&world, sizeof(vllm::Signal) + share_bytes, all_signals);
  for (size_t rank = 0; rank < std::size(signals.signals); rank++) {
    signals.signals[rank] = static_cast<vllm::Signal *>(all_signals[rank]);
  }
  void *all_inputs[ALLSUM_MAX_RANKS] = {};
  world.share(&world, world.max_bytes, all_inputs);
  inputs = static_cast<vllm::RankData *>(private_buffer(world, sizeof *inputs));
  upload(inputs, all_inputs, sizeof *inputs);
  call->input = all_inputs[world.rank];
}

bench_outcome run(const bench_call *call, int variant, bench_pdl pdl) {
  if (pdl != BENCH_PDL_OFF) return BENCH_UNSUPPORTED;  // the kernels have no dependency wait
  int packets = int(call->bytes / 16);
  int blocks = std::min({CEIL_DIV(packets, kThreads), vllm::kMaxBlocks, world.sms});
  return specialise(world, *call, [&]<class T, int kRanks>() {
    auto kernel = variant == kOneStage ? vllm::cross_device_reduce_1stage<T, kRanks>
                                       : vllm::cross_device_reduce_2stage<T, kRanks>;
    launch(world, kernel, blocks, kThreads, pdl, inputs, signals, signals.signals[world.rank],
           static_cast<T *>(call->output), world.rank, packets);
    return BENCH_SUM_IN_OUTPUT;
  });
}

}  // namespace

BENCH_EXPORT bench_vllm = {sizeof(bench_call), variants, open_vllm, run, nullptr, nullptr};
